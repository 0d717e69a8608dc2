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

  Work operator()(const op::Embed& op) { return step::Embed{matrix(op.table)}; }
  Work operator()(const op::Norm& op) { return step::Normalize{norm(op.norm)}; }
  Work operator()(const op::Add& /*op*/) { return step::Add{}; }

  template <class Op>
  Work operator()(const Op& /*op*/) {
    fail(ErrorCode::unsupported, "the CPU device runs dense models only");
  }

  Work operator()(const op::Linear& op) {
    step::Linear linear;
    for (const Projection& projection : op.parts) linear.parts.push_back(part(projection));
    return linear;
  }

  Work operator()(const op::GatedLinear& op) {
    return step::Linear{.parts = {part(op.up)}, .gate = part(op.gate)};
  }

  Work operator()(const op::Attention& op) {
    return step::Attention{op.heads, op.cache, op.rope, norm(op.query_norm), norm(op.key_norm), op.scale};
  }

 private:
  int matrix(const WeightPtr& weight) const {
    const std::vector<WeightPtr>& matrices = weights_.matrices;
    return static_cast<int>(std::find(matrices.begin(), matrices.end(), weight) - matrices.begin());
  }

  VectorId vector(const WeightPtr& weight) {
    if (!weight) return kNoVector;
    weights_.vectors.push_back(weight);
    return static_cast<VectorId>(weights_.vectors.size()) - 1;
  }

  Norm norm(const RmsNorm& norm) { return {vector(norm.weight), norm.epsilon}; }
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
  weights = {.matrices = matrices_of(plan)};
  Translator translator(weights);
  const auto routine_of = [&](const Graph& graph) {
    Routine routine{.steps = fused_steps(graph, translator), .result = graph.result};
    assign_buffers(graph, routine);
    return routine;
  };
  return {routine_of(plan.decoder), routine_of(plan.head)};
}

}  // namespace ingot::cpu
