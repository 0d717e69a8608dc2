#include "plan/builder.hpp"

#include <algorithm>
#include <utility>

namespace ingot {
namespace {

/// The index of `item` in `items`, to which it is added if it is new.
template <class T>
int intern(std::vector<T>& items, const T& item) {
  const auto index = std::find(items.begin(), items.end(), item) - items.begin();
  if (index == std::ssize(items)) items.push_back(item);
  return static_cast<int>(index);
}

}  // namespace

Value PlanBuilder::embed(WeightPtr table, float scale) {
  const int width = table->columns();
  return append(op::Embed{std::move(table), scale}, {}, width);
}

Value PlanBuilder::norm(Value x, RmsNorm norm, int groups) {
  return append(op::Norm{std::move(norm), groups}, {x}, graph().widths[x]);
}

Value PlanBuilder::activate(Value x, op::Activate activate) {
  return append(activate, {x}, graph().widths[x] - activate.dropped);
}

Value PlanBuilder::linear(Value x, std::vector<Projection> parts, float soft_cap) {
  int width = 0;
  for (const Projection& part : parts) width += part.weight->rows();
  return append(op::Linear{std::move(parts), soft_cap}, {x}, width);
}

Value PlanBuilder::head_linear(Value x, op::HeadLinear linear) {
  const int width = linear.heads * linear.passed + linear.weight->rows();
  return append(std::move(linear), {x}, width);
}

Value PlanBuilder::gated_linear(Value x, Projection gate, Projection up, Activation activation) {
  const int width = up.weight->rows();
  return append(op::GatedLinear{std::move(gate), std::move(up), activation}, {x}, width);
}

Value PlanBuilder::gate(Value gate, Value x, Activation activation, int first_column) {
  const int width = graph().widths[graph().widths[gate] == 1 ? x : gate];
  return append(op::Gate{activation, first_column}, {gate, x}, width);
}

Value PlanBuilder::experts(Value x, Value router_input, op::Experts experts) {
  const int width = experts.output_width();
  return append(std::move(experts), {x, router_input}, width);
}

Value PlanBuilder::attention(Value qkv, const AttentionOptions& options, std::optional<Value> blocks) {
  const bool stores = options.shared_cache < 0;
  if (stores && !plan_.draft) {
    plan_.caches.push_back({intern(plan_.groups, {options.window}), options.kv_heads, options.head_size,
                            options.latent, options.index});
  }
  const op::Attention attention{
      .heads = options.heads,
      .cache = stores ? static_cast<int>(plan_.caches.size()) - 1 : options.shared_cache,
      .rope = intern(plan_.ropes, options.rope),
      .query_norm = options.query_norm,
      .key_norm = options.key_norm,
      .scale = options.scale,
      .value_norm = options.value_norm,
      .sinks = options.sinks,
      .gated = options.gated,
      .stores = stores,
      .sees_image = options.sees_image,
      .growth = options.growth};
  std::vector<Value> inputs{qkv};
  if (blocks) inputs.push_back(*blocks);
  return append(attention, std::move(inputs), options.heads * plan_.caches.at(attention.cache).value_size());
}

Value PlanBuilder::choose_blocks(Value input, op::ChooseBlocks choose, const AttentionOptions& options) {
  constexpr int kPlaceAxes = 3;
  if (!plan_.draft) declare_state({.heads = 1, .rows = 1, .columns = options.index.key_size + kPlaceAxes});
  choose.cache = static_cast<int>(plan_.caches.size()) - (plan_.draft ? 1 : 0);
  choose.rope = intern(plan_.ropes, options.rope);
  choose.state = static_cast<int>(plan_.states.size()) - 1;
  const int width = choose.chosen + 1;
  return append(std::move(choose), {input}, width);
}

Value PlanBuilder::ngram_embed(op::NgramEmbed embed) {
  const int earlier = static_cast<int>(embed.multipliers.size()) - 1;
  embed.state = declare_state({.heads = 1, .rows = 1, .columns = earlier});
  const int width = static_cast<int>(embed.heads.size()) * embed.table->columns();
  return append(std::move(embed), {}, width);
}

Value PlanBuilder::dilated_convolution(Value x, Convolution convolution, int dilation) {
  const int state = declare_state(
      {.history_rows = (convolution.weights->columns() - 1) * dilation, .channels = graph().widths[x]});
  return map(op::DilatedConvolution{state, std::move(convolution), dilation}, x);
}

int PlanBuilder::declare_state(const RecurrentState& state) {
  plan_.states.push_back(state);
  return static_cast<int>(plan_.states.size()) - 1;
}

int PlanBuilder::declare_state(op::GatedDelta& recurrence) {
  const DeltaShape& shape = recurrence.shape;
  recurrence.state =
      declare_state({shape.value_heads, shape.key_size, shape.value_size, shape.taps - 1, shape.channels()});
  return shape.value_heads * shape.value_size;
}

Value PlanBuilder::gated_delta(Value input, op::GatedDelta delta) {
  const int width = declare_state(delta);
  return append(std::move(delta), {input}, width);
}

Value PlanBuilder::mamba(Value input, op::Mamba mamba) {
  const int width = declare_state(mamba.recurrence);
  return append(std::move(mamba), {input}, width);
}

Value PlanBuilder::gated_convolution(Value input, Convolution convolution) {
  const int channels = convolution.weights->rows();
  const int state = declare_state({.history_rows = convolution.weights->columns() - 1, .channels = channels});
  return append(op::GatedConvolution{state, std::move(convolution)}, {input}, channels);
}

Value PlanBuilder::add(Value a, Value b, float scale) {
  return append(op::Add{scale}, {a, b}, graph().widths[a]);
}

Value PlanBuilder::read_streams(Value gates, Value x, int streams) {
  return append(op::ReadStreams{streams}, {gates, x}, graph().widths[x] / streams);
}

Value PlanBuilder::write_streams(Value x, Value y, Value logits) {
  const int width = graph().widths[x];
  return append(op::WriteStreams{width / graph().widths[y]}, {x, y, logits}, width);
}

Value PlanBuilder::match_streams(Value queries, Value keys, Value y) {
  const int width = graph().widths[keys];
  return append(op::MatchStreams{width / graph().widths[y]}, {queries, keys, y}, width);
}

Value PlanBuilder::previous(Value x) {
  plan_.kept_width = graph().widths[x];
  const Value before = map(op::Previous{}, x);
  keep(x);
  return before;
}

Value PlanBuilder::begin_tower(const PatchShape& shape, const op::Patches& patches) {
  tower_ = Tower{shape};
  return append(patches, {}, shape.pixels * shape.pixels * 3);
}

Value PlanBuilder::map(Op op, Value x) {
  return append(std::move(op), {x}, graph().widths[x]);
}

Value PlanBuilder::concat(std::vector<Value> parts) {
  int width = 0;
  for (const Value part : parts) width += graph().widths[part];
  return append(op::Concat{}, std::move(parts), width);
}

Value PlanBuilder::patch_attention(Value qkv, op::PatchAttention attention) {
  const int width = attention.heads * attention.head_size;
  return append(std::move(attention), {qkv}, width);
}

Value PlanBuilder::join(Value x) {
  return append(op::Join{}, {x}, graph().widths[x] * tower_.value().shape.patches_per_token());
}

void PlanBuilder::end_tower(Value features) {
  end_layer();
  graph().outputs = {features};
  plan_.tower = std::exchange(tower_, std::nullopt);
}

void PlanBuilder::end_layer() {
  graph().layer_ends.push_back(static_cast<int>(graph().nodes.size()));
}

Value PlanBuilder::to_head(Value x) {
  Graph& head = plan_.head;
  plan_.decoder.outputs.push_back(x);
  head.inputs.push_back(static_cast<Value>(head.widths.size()));
  head.widths.push_back(plan_.decoder.widths[x]);
  return head.inputs.back();
}

Value PlanBuilder::begin_draft(Value logits) {
  plan_.head.outputs = {logits};
  plan_.draft.emplace();
  return append(op::Previous{}, {}, plan_.kept_width);
}

void PlanBuilder::keep(Value x) {
  append(op::Keep{}, {x}, 0);
}

Plan PlanBuilder::finish(Value logits) {
  graph().outputs = {logits};
  return std::move(plan_);
}

Graph& PlanBuilder::graph() {
  if (tower_) return tower_->graph;
  if (plan_.draft) return *plan_.draft;
  return plan_.head.widths.empty() ? plan_.decoder : plan_.head;
}

Value PlanBuilder::append(Op op, std::vector<Value> inputs, int width) {
  const auto output = static_cast<Value>(graph().widths.size());
  graph().widths.push_back(width);
  graph().nodes.push_back({std::move(op), std::move(inputs), output});
  return output;
}

}  // namespace ingot
