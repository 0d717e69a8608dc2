#include "device/cpu/program.hpp"

#include <algorithm>
#include <concepts>
#include <unordered_map>

#include "device/cpu/context.hpp"
#include "plan/updates.hpp"

namespace ingot::cpu {
namespace {

/// Turns each op into a step of its own.
class Translator {
 public:
  Translator(const Plan& plan, ProgramWeights& weights) : weights_(weights), adapters_(plan.adapters) {
    for (const WeightPtr& weight : matrices_of(plan)) matrix(weight);  // They will lie in order of use.
  }

  using Work = decltype(Step::work);

  Work operator()(const op::Embed& op) { return step::Embed{matrix(op.table), op.scale}; }
  Work operator()(const op::Norm& op) { return step::Normalize{norm(op.norm, op.groups)}; }
  Work operator()(const op::Locate& op) { return step::Locate{matrix(op.table), op.side, op.square}; }
  Work operator()(const op::Pool& op) { return step::Pool{op.scale, vector(op.shift), vector(op.gain)}; }

  /// An op without weights to load is its own step.
  template <std::convertible_to<Work> Weightless>
  Work operator()(const Weightless& op) {
    return op;
  }

  Work operator()(const op::LayerNorm& op) {
    return step::Normalize{{vector(op.weight), op.weight->columns(), op.epsilon, vector(op.bias)}};
  }

  Work operator()(const op::PatchAttention& op) {
    return step::PatchAttention{
        op.heads,  op.head_size,        op.scale,          std::array{op.by_column(), op.frequencies},
        op.halves, norm(op.query_norm), norm(op.key_norm), norm(op.value_norm)};
  }

  Work operator()(const op::Linear& op) {
    step::Linear linear{.finish = {.soft_cap = op.soft_cap}};
    PartPairs parts;
    for (const Projection& projection : op.parts) linear.parts.push_back(part(projection));
    for (size_t i = 0; i < op.parts.size(); ++i) parts.emplace_back(&op.parts[i], &linear.parts[i]);
    linear.downs = add_updates(parts);
    return linear;
  }

  Work operator()(const op::HeadLinear& op) {
    weights_.matrices[matrix(op.weight)].count = op.heads;
    return step::HeadLinear{step::Linear{.parts = {part({op.weight})}}, op.heads, op.passed};
  }

  Work operator()(const op::GatedLinear& op) { return gated(op); }

  step::ExpertStacks stacks(const op::Experts& op) {
    for (const Projection* stacked : {&op.gate, &op.up, &op.down}) {
      if (!stacked->weight) continue;
      const int index = matrix(stacked->weight);
      weights_.matrices[index].count = op.count();
    }
    return {gated({op.gate, op.up, op.activation}, op.limit), step::Linear{.parts = {part(op.down)}},
            op.count(), op.router.chosen};
  }

  Work operator()(const op::Experts& op) {
    step::Experts experts{.router = step::Linear{.parts = {part(op.router.logits)}},
                          .stacks = stacks(op),
                          .renormalize = op.router.renormalize,
                          .scales = vector(op.router.scales)};
    if (const auto& rule = op.router.sigmoid)
      experts.sigmoid = {vector(rule->bias), rule->groups, rule->open_groups, rule->epsilon};
    if (op.shared) {
      if (op.shared->logit.weight) experts.router.parts.push_back(part(op.shared->logit));
      experts.shared = {gated(op.shared->inner), step::Linear{.parts = {part(op.shared->down)}}};
    }
    return experts;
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
                           .stores = op.stores,
                           .sees_image = op.sees_image,
                           .growth = op.growth};
  }

  Work operator()(const op::ChooseBlocks& op) {
    return step::ChooseBlocks{op.heads, op.chosen,           op.cache,         op.rope,
                              op.state, norm(op.query_norm), norm(op.key_norm)};
  }

  Work operator()(const op::DilatedConvolution& op) {
    return step::DilatedConvolution{convolution(op.convolution, op.state, op.dilation)};
  }

  Work operator()(const op::GatedDelta& op) { return recurrence(op, nullptr); }
  Work operator()(const op::Mamba& op) { return recurrence(op.recurrence, op.skip); }

  Work operator()(const op::GatedConvolution& op) {
    return step::GatedConvolution{convolution(op.convolution, op.state)};
  }

 private:
  using PartPairs = std::vector<std::pair<const Projection*, Part*>>;

  int matrix(const WeightPtr& weight) {
    const auto [entry, is_new] = indices_.try_emplace(weight, static_cast<int>(weights_.matrices.size()));
    if (is_new) weights_.matrices.push_back({weight});
    return entry->second;
  }

  VectorId vector(const WeightPtr& weight) {
    if (!weight) return kNoVector;
    weights_.vectors.push_back(weight);
    return static_cast<VectorId>(weights_.vectors.size()) - 1;
  }

  Norm norm(const RmsNorm& norm, int groups = 1) {
    return {vector(norm.weight), norm.weight ? norm.weight->columns() : 0, norm.epsilon, kNoVector, groups};
  }

  Part part(const Projection& projection) { return {matrix(projection.weight), vector(projection.bias)}; }

  step::Linear gated(const op::GatedLinear& op, float limit = 0) {
    step::Linear linear{.parts = {part(op.up)}, .finish = {op.activation, limit}};
    PartPairs parts{{&op.up, linear.parts.data()}};
    if (op.gate.weight) parts.emplace_back(&op.gate, &linear.gate.emplace(part(op.gate)));
    linear.downs = add_updates(parts);
    return linear;
  }

  int low_rank(const WeightPtr& weight) {
    const int index = matrix(weight);
    weights_.matrices[index].by_vectors = true;
    return index;
  }

  /// Gives the parts of one step their projections' updates, and returns its `downs`.
  std::vector<int> add_updates(const PartPairs& parts) {
    if (std::ranges::all_of(parts, [](const auto& pair) { return pair.first->updates.empty(); })) return {};
    std::vector<JoinedDowns> joined(adapters_);
    for (const auto& [projection, part] : parts) {
      part->updates.resize(adapters_);
      for (const LowRank& update : projection->updates)
        part->updates[update.adapter] = {low_rank(update.up), joined[update.adapter].add(update.down)};
    }
    std::vector<int> downs(adapters_, kNoMatrix);
    for (int adapter = 0; adapter < adapters_; ++adapter) {
      if (joined[adapter].rank() > 0) downs[adapter] = low_rank(joined[adapter].weight());
    }
    return downs;
  }

  step::Convolution convolution(const Convolution& op, int state, int dilation = 1) {
    return {state, op.weights->columns(), op.weights->rows(), vector(op.weights), vector(op.bias), dilation};
  }

  step::GatedDelta recurrence(const op::GatedDelta& op, const WeightPtr& skip) {
    return {op.shape,
            convolution(op.convolution, op.state),
            vector(op.decay_log),
            vector(op.decay_bias),
            norm(op.norm),
            vector(skip),
            op.gate};
  }

  ProgramWeights& weights_;
  int adapters_;
  std::unordered_map<WeightPtr, int> indices_;  // in `weights_.matrices`
};

/// Whether its result is the product with its bias, and no more.
bool is_plain(const step::Linear& linear) {
  const Finish& finish = linear.finish;
  return !linear.gate && !finish.activates && finish.activation != Activation::relu && finish.soft_cap == 0;
}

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
  } else if (auto* product = std::get_if<step::Linear>(&last.work);
             product != nullptr && std::holds_alternative<step::Activate>(next.work) &&
             std::get<step::Activate>(next.work).dropped == 0 && last.inputs.size() == 1 &&
             is_plain(*product)) {
    product->finish = {.activation = std::get<step::Activate>(next.work).activation, .activates = true};
  } else {
    return false;
  }
  last.output = next.output;
  return true;
}

void add_steps(const Graph& graph, Translator& translator, Routine& routine) {
  const std::vector<int> uses = use_counts(graph);
  std::vector<Step>& steps = routine.steps;
  int nodes = 0;
  for (const Node& node : graph.nodes) {
    Step next{std::visit(translator, node.op), node.inputs, node.output};
    const bool only_reader = !steps.empty() && uses[steps.back().output] == 1 &&
                             std::count(node.inputs.begin(), node.inputs.end(), steps.back().output) == 1;
    if (!only_reader || !fuse(steps.back(), next)) steps.push_back(std::move(next));
    const auto later = std::upper_bound(graph.layer_ends.begin(), graph.layer_ends.end(), ++nodes);
    routine.layer_ends.resize(later - graph.layer_ends.begin(), steps.size());
  }
}

/// The input that a step can overwrite with its result, if it is the last to read it.
std::optional<Value> overwritable(const Step& step) {
  const auto is = [&]<class... Kind>() { return (std::holds_alternative<Kind>(step.work) || ...); };
  if (is.operator()<step::ImageRows, step::Locate, step::Clamp, step::WriteStreams>()) return step.inputs[0];
  if (is.operator()<step::Activate>() && std::get<step::Activate>(step.work).dropped == 0)
    return step.inputs[0];
  const bool has_residual = is.operator()<step::Linear>() && step.inputs.size() == 2;
  if (has_residual && step.inputs[1] != step.inputs[0]) return step.inputs[1];
  return std::nullopt;
}

void assign_buffers(const Graph& graph, Routine& routine) {
  const int count = static_cast<int>(routine.steps.size());
  std::vector<int> last_use(graph.widths.size(), -1);
  for (int index = 0; index < count; ++index) {
    for (const Value input : routine.steps[index].inputs) last_use[input] = index;
  }
  for (const Value output : graph.outputs) last_use[output] = count;

  std::vector<int> busy_until;  // for each buffer, the last step that reads it
  const auto place = [&](Value value, int index) {
    Placement& placement = routine.placements[value];
    const int64_t floats = ceil_div(Rows::stride_for(placement.width), placement.patches);
    // Values of like sizes share a buffer, so that a small one which lives long holds up no large buffer.
    const auto suits = [&](size_t buffer) {
      const int64_t size = routine.buffer_floats[buffer];
      return busy_until[buffer] < index && size < 2 * floats && floats < 2 * size;
    };
    size_t buffer = 0;
    while (buffer < busy_until.size() && !suits(buffer)) ++buffer;
    if (buffer == busy_until.size()) {
      busy_until.emplace_back();
      routine.buffer_floats.emplace_back();
    }
    busy_until[buffer] = last_use[value];
    routine.buffer_floats[buffer] = std::max(routine.buffer_floats[buffer], floats);
    placement.buffer = static_cast<int>(buffer);
  };
  for (const Value input : graph.inputs) place(input, -1);
  for (int index = 0; index < count; ++index) {
    const Step& step = routine.steps[index];
    // Working in place keeps the value in the cache.
    if (const std::optional<Value> input = overwritable(step); input && last_use[*input] == index) {
      const int buffer = routine.placements[step.output].buffer = routine.placements[*input].buffer;
      busy_until[buffer] = last_use[step.output];
    } else {
      place(step.output, index);
    }
  }
}

/// `patches` is as from `patches_per_row`, or empty outside a tower.
Routine routine_of(const Graph& graph, Translator& translator, const std::vector<int>& patches = {}) {
  Routine routine{.inputs = graph.inputs, .outputs = graph.outputs};
  for (size_t value = 0; value < graph.widths.size(); ++value)
    routine.placements.push_back(
        {.width = graph.widths[value], .patches = patches.empty() ? 1 : patches[value]});
  add_steps(graph, translator, routine);
  assign_buffers(graph, routine);
  return routine;
}

}  // namespace

step::ExpertStacks lower_stacks(const op::Experts& op, ProgramWeights& weights) {
  return Translator({}, weights).stacks(op);
}

Program lower(const Plan& plan, ProgramWeights& weights) {
  weights = {};
  Translator translator(plan, weights);
  Program program{routine_of(plan.decoder, translator), routine_of(plan.head, translator)};
  program.gathering = plan.gathering;
  if (plan.draft) program.draft = routine_of(*plan.draft, translator);
  if (plan.tower) {
    program.tower = routine_of(plan.tower->graph, translator, patches_per_row(*plan.tower));
    program.patch_shape = plan.tower->shape;
  }
  return program;
}

}  // namespace ingot::cpu
