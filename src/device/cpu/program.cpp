#include "device/cpu/program.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace ingot::cpu {
namespace {

/// Turns each op into a step of its own.
class Translator {
 public:
  explicit Translator(ProgramWeights& weights) : weights_(weights) {}

  using Work = decltype(Step::work);

  Work operator()(const op::Embed& op) { return step::Embed{matrix(op.table), op.scale}; }
  Work operator()(const op::Norm& op) { return step::Normalize{norm(op.norm)}; }
  template <class Other>
  Work operator()(const Other& /*op*/) {
    fail(ErrorCode::unsupported, "the CPU reads no images");
  }
  Work operator()(const op::Gate& op) { return op; }
  Work operator()(const op::Add& op) { return op; }

  Work operator()(const op::Linear& op) {
    step::Linear linear{.finish = {.soft_cap = op.soft_cap}};
    for (const Projection& projection : op.parts) linear.parts.push_back(part(projection));
    return linear;
  }

  Work operator()(const op::GatedLinear& op) {
    return step::Linear{.parts = {part(op.up)}, .gate = part(op.gate), .finish = {op.activation}};
  }

  Work operator()(const op::Experts& op) {
    for (const Projection* stacked : {&op.gate, &op.up, &op.down})
      weights_.matrices[matrix(stacked->weight)].count = op.count();
    return step::Experts{
        .router = {.parts = {part(op.router)}},
        .inner = {.parts = {part(op.up)}, .gate = part(op.gate), .finish = {op.activation, op.limit}},
        .down = {.parts = {part(op.down)}},
        .chosen = op.chosen,
        .renormalize = op.renormalize,
        .scales = vector(op.scales)};
  }

  Work operator()(const op::Attention& op) {
    return step::Attention{.heads = op.heads,
                           .cache = op.cache,
                           .rope = op.rope,
                           .query_norm = norm(op.query_norm),
                           .key_norm = norm(op.key_norm),
                           .value_norm = norm(op.value_norm),
                           .scale = op.scale,
                           .sinks = vector(op.sinks),
                           .gated = op.gated,
                           .stores = op.stores};
  }

  Work operator()(const op::GatedDelta& op) {
    return step::GatedDelta{op.state, vector(op.convolution), vector(op.decay_log), vector(op.decay_bias),
                            norm(op.norm)};
  }

 private:
  int matrix(const WeightPtr& weight) const {
    const std::vector<Stack>& matrices = weights_.matrices;
    const auto holds = [&](const Stack& stack) { return stack.weight == weight; };
    return static_cast<int>(std::find_if(matrices.begin(), matrices.end(), holds) - matrices.begin());
  }

  VectorId vector(const WeightPtr& weight) {
    if (!weight) return kNoVector;
    weights_.vectors.push_back(weight);
    return static_cast<VectorId>(weights_.vectors.size()) - 1;
  }

  Norm norm(const RmsNorm& norm) {
    return {vector(norm.weight), norm.weight ? norm.weight->columns() : 0, norm.epsilon};
  }

  Part part(const Projection& projection) { return {matrix(projection.weight), vector(projection.bias)}; }

  ProgramWeights& weights_;
};

/// Makes `last` do the work of `next` too, if it can. Only `next` reads its result.
bool fuse(Step& last, Step& next) {
  const auto* normalize = std::get_if<step::Normalize>(&last.work);
  if (auto* linear = std::get_if<step::Linear>(&next.work); linear != nullptr && normalize != nullptr) {
    linear->norm = normalize->norm;
    last.work = std::move(next.work);
  } else if (std::holds_alternative<step::Linear>(last.work) && last.inputs.size() == 1 &&
             std::holds_alternative<step::Add>(next.work)) {
    std::get<step::Linear>(last.work).finish.scale = std::get<step::Add>(next.work).scale;
    last.inputs.push_back(next.inputs[next.inputs[0] == last.output ? 1 : 0]);
  } else {
    return false;
  }
  last.output = next.output;
  return true;
}

std::vector<Step> fused_steps(const Graph& graph, Translator& translator) {
  std::vector<int> readers(graph.widths.size());
  ++readers[graph.result];
  for (const Node& node : graph.nodes) {
    for (const Value input : node.inputs) ++readers[input];
  }
  std::vector<Step> steps;
  for (const Node& node : graph.nodes) {
    Step next{std::visit(translator, node.op), node.inputs, node.output};
    const bool only_reader = !steps.empty() && readers[steps.back().output] == 1 &&
                             std::count(node.inputs.begin(), node.inputs.end(), steps.back().output) == 1;
    if (!only_reader || !fuse(steps.back(), next)) steps.push_back(std::move(next));
  }
  return steps;
}

void assign_buffers(const Graph& graph, Routine& routine) {
  const int count = static_cast<int>(routine.steps.size());
  std::vector<int> last_use(graph.widths.size(), -1);
  for (int index = 0; index < count; ++index) {
    for (const Value input : routine.steps[index].inputs) last_use[input] = index;
  }
  last_use[graph.result] = count;

  routine.buffers.assign(graph.widths.size(), -1);
  std::vector<int> busy_until;  // for each buffer, the last step that reads it
  const auto place = [&](Value value, int index) {
    size_t buffer = 0;
    while (buffer < busy_until.size() &&
           (busy_until[buffer] >= index || routine.buffer_widths[buffer] != graph.widths[value])) {
      ++buffer;
    }
    if (buffer == busy_until.size()) {
      busy_until.emplace_back();
      routine.buffer_widths.push_back(graph.widths[value]);
    }
    busy_until[buffer] = last_use[value];
    routine.buffers[value] = static_cast<int>(buffer);
  };
  if (graph.nodes.empty() || graph.nodes.front().output != 0) place(0, 0);  // the head's input
  for (int index = 0; index < count; ++index) {
    const Step& step = routine.steps[index];
    // A residual that ends here is updated in place, which keeps it in the cache.
    const bool has_residual = std::holds_alternative<step::Linear>(step.work) && step.inputs.size() == 2;
    if (has_residual && step.inputs[1] != step.inputs[0] && last_use[step.inputs[1]] == index) {
      routine.buffers[step.output] = routine.buffers[step.inputs[1]];
      busy_until[routine.buffers[step.output]] = last_use[step.output];
    } else {
      place(step.output, index);
    }
  }
}

}  // namespace

Program lower(const Plan& plan, ProgramWeights& weights) {
  weights = {};
  for (const WeightPtr& matrix : matrices_of(plan)) weights.matrices.push_back({matrix});
  Translator translator(weights);
  const auto routine_of = [&](const Graph& graph) {
    Routine routine{.steps = fused_steps(graph, translator), .result = graph.result};
    assign_buffers(graph, routine);
    return routine;
  };
  return {routine_of(plan.decoder), routine_of(plan.head)};
}

}  // namespace ingot::cpu
