#include "device/mlx/scratch.hpp"

#include <algorithm>

#include "checkpoint/widening.hpp"
#include "device/mlx/mamba.hpp"
#include "device/mlx/tower_ops.hpp"

namespace ingot::mlx_device {
namespace {

/// For each number that a layer's ops return: they make several on the way, some of them f32, and MLX
/// allocates ahead of the work that has finished.
constexpr int64_t kBytesPerActivation = 24;
/// Likewise for each logit, in a step that penalizes, sorts, draws and ranks.
constexpr int64_t kBytesPerLogit = 48;
/// Likewise in a tower, whose layers are waited for one by one.
constexpr int64_t kBytesPerTowerActivation = 10;

/// The low-rank values and the updates of a row.
int64_t updates_width(const std::vector<Projection>& parts) {
  int64_t width = 0;
  bool any = false;
  for (const Projection& part : parts) {
    int rank = 0;
    for (const LowRank& update : part.updates) rank = std::max(rank, update.down->rows());
    if (part.weight) width += rank + part.weight->rows();
    any |= rank > 0;
  }
  return any ? width : 0;
}

/// The numbers for each row that an op holds besides its result.
int64_t inner_width(const Op& op) {
  if (const auto* linear = std::get_if<op::Linear>(&op)) return updates_width(linear->parts);
  if (const auto* gated = std::get_if<op::GatedLinear>(&op)) return updates_width({gated->gate, gated->up});
  if (const auto* experts = std::get_if<op::Experts>(&op)) {
    const int shared =
        experts->shared ? experts->shared->down.weight->columns() + 3 * experts->output_width() : 0;
    return experts->count() + shared +
           int64_t{experts->router.chosen} * (experts->inner_width() + experts->output_width());
  }
  if (const auto* delta = std::get_if<op::GatedDelta>(&op)) {
    return int64_t{2} * delta->shape.channels();
  }
  if (const auto* mamba = std::get_if<op::Mamba>(&op)) {
    const DeltaShape& shape = mamba->recurrence.shape;
    return int64_t{2} * shape.channels() + int64_t{shape.value_heads} * kScanTokens;
  }
  return 0;
}

/// The numbers for each row in a graph's largest layer, without the logits.
int64_t layer_width(const Plan& plan, const Graph& graph) {
  int64_t most = 0;
  int64_t width = 0;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    if (std::binary_search(graph.layer_ends.begin(), graph.layer_ends.end(), index)) width = 0;
    const Node& node = graph.nodes[index];
    if (&graph != &plan.head || node.output != graph.outputs[0]) width += graph.widths[node.output];
    width += inner_width(node.op);
    most = std::max(most, width);
  }
  return most;
}

int64_t tower_bytes(const Tower& tower, int64_t tokens) {
  const Graph& graph = tower.graph;
  const int64_t patches = tokens * tower.shape.patches_per_token();
  const std::vector<int> per_row = patches_per_row(tower);
  int64_t most = 0;
  int64_t bytes = 0;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    if (std::binary_search(graph.layer_ends.begin(), graph.layer_ends.end(), index)) bytes = 0;
    const Node& node = graph.nodes[index];
    bytes += kBytesPerTowerActivation * graph.widths[node.output] * patches / per_row[node.output];
    // Three generations of scores, in f32 at most.
    if (const auto* attention = std::get_if<op::PatchAttention>(&node.op))
      bytes += 12 * std::min(kPatchScores, attention->heads * patches * patches);
    most = std::max(most, bytes);
  }
  return most;
}

/// What is converted to f32 for each product with this weight.
int64_t widened_bytes(const Weight& weight, bool experts) {
  const WeightFormat format = widened(weight.format());
  if (product_type(format, experts) == format.type) return 0;
  return int64_t{4} * weight.rows() *
         (format.quantized() ? 2 * weight.columns() / format.group : weight.columns());
}

/// Gate, up and down may be converted at once.
int64_t most_widened_bytes(const Plan& plan) {
  int64_t most = 0;
  for (const WeightPtr& weight : matrices_of(plan)) most = std::max(most, widened_bytes(*weight, false));
  for (const op::Experts* experts : plan.ops<op::Experts>())
    most = std::max(most, widened_bytes(*experts->up.weight, true));
  return 3 * most;
}

/// The fresh slot, and three generations of one layer's state for each sequence.
int64_t state_bytes(const Plan& plan, const StepLimits& limits) {
  const int64_t slot = States::slot_bytes(plan, activation_type(plan));
  return slot == 0 ? 0 : slot + 3 * slot * limits.segments / std::ssize(plan.states);
}

}  // namespace

int64_t scratch_bytes(const Plan& plan, const CompileOptions& options) {
  const StepLimits& limits = options.limits;
  const int64_t activations =
      limits.rows * layer_width(plan, plan.decoder) + limits.readouts * layer_width(plan, plan.head);
  // Guesses are made between steps, in no more memory. The kept rows have three generations, in f32 at most.
  const int64_t kept = int64_t{12} * limits.segments * kKeptRows * plan.kept_width;
  return kept + kBytesPerActivation * activations +
         kBytesPerLogit * limits.readouts * plan.vocabulary_size() + most_widened_bytes(plan) +
         state_bytes(plan, limits) + Caches::scratch_bytes(plan, options) +
         (plan.tower ? tower_bytes(*plan.tower, options.image_tokens) : 0);
}

}  // namespace ingot::mlx_device
