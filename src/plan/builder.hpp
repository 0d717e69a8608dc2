#pragma once

#include "plan/plan.hpp"

namespace ingot {

struct AttentionOptions {
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int window = 0;
  float scale = 1;
  Rope rope;
  RmsNorm query_norm;
  RmsNorm key_norm;
  RmsNorm value_norm;
  WeightPtr sinks;
  bool gated = false;
  int shared_cache = -1;  // if set, the input has no keys and values, and this earlier cache is read
  bool sees_image = false;
  QueryGrowth growth;
  int latent = 0;  // as in `KvCache`
  BlockIndex index;
};

/// Writes a plan op by op: any tower, then the decoder, then, from `to_head` on, the head, and last any
/// draft graph.
class PlanBuilder {
 public:
  Value embed(WeightPtr table, float scale = 1);
  Value norm(Value x, RmsNorm norm, int groups = 1);
  Value activate(Value x, op::Activate activate);
  Value linear(Value x, std::vector<Projection> parts, float soft_cap = 0);
  Value head_linear(Value x, op::HeadLinear linear);
  Value gated_linear(Value x, Projection gate, Projection up, Activation activation);
  Value gate(Value gate, Value x, Activation activation, int first_column = 0);
  Value experts(Value x, Value router_input, op::Experts experts);
  /// Also declares the layer's cache, unless it shares one. Caches are numbered in that order. The draft
  /// graph takes the last.
  Value attention(Value qkv, const AttentionOptions& options, std::optional<Value> blocks = std::nullopt);
  // Each of these also declares the layer's state.
  /// For the next `attention`, which has these options. The draft graph takes the last state.
  Value choose_blocks(Value input, op::ChooseBlocks choose, const AttentionOptions& options);
  Value ngram_embed(op::NgramEmbed embed);
  Value dilated_convolution(Value x, Convolution convolution, int dilation);
  Value gated_delta(Value input, op::GatedDelta delta);
  Value mamba(Value input, op::Mamba mamba);
  Value gated_convolution(Value input, Convolution convolution);

  Value add(Value a, Value b, float scale = 1);
  Value read_streams(Value gates, Value x, int streams);
  Value write_streams(Value x, Value y, Value logits);
  Value match_streams(Value queries, Value keys, Value y);

  Value concat(std::vector<Value> parts);
  /// In the decoder: the row before each of `x`, whose last rows are kept.
  Value previous(Value x);

  Value image_rows(Value x, op::ImageRows rows) { return map(rows, x); }

  /// Starts the tower, and returns its patches.
  Value begin_tower(const PatchShape& shape, const op::Patches& patches);
  /// An op whose result is as wide as its one input.
  Value map(Op op, Value x);
  Value patch_attention(Value qkv, op::PatchAttention attention);
  Value join(Value x);
  /// Also ends the tower's last layer.
  void end_tower(Value features);

  void end_layer();
  /// Makes `x` an output of the decoder, and returns the head's input that holds its chosen rows. The first
  /// call ends the decoder: from then on, its values can only be passed to this function.
  Value to_head(Value x);
  /// Ends the head, starts the draft graph, and returns the kept row before each of its rows.
  Value begin_draft(Value logits);
  void keep(Value x);
  /// `logits` are those of the graph that is being written.
  Plan finish(Value logits);

 private:
  Graph& graph();
  /// Returns its index.
  int declare_state(const RecurrentState& state);
  /// Returns the width of its results.
  int declare_state(op::GatedDelta& recurrence);
  Value append(Op op, std::vector<Value> inputs, int width);

  Plan plan_;
  std::optional<Tower> tower_;  // while it is being written
};

}  // namespace ingot
