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
};

/// Writes a plan op by op: first the decoder, then, from `begin_head` on, the head.
class PlanBuilder {
 public:
  Value embed(WeightPtr table);
  Value norm(Value x, RmsNorm norm);
  Value linear(Value x, std::vector<Projection> parts);
  Value gated_linear(Value x, Projection gate, Projection up, Activation activation);
  /// Also declares the layer's cache.
  Value attention(Value qkv, const AttentionOptions& options);
  Value add(Value a, Value b);

  void end_layer();
  /// Ends the decoder at `x`, and returns its chosen rows. Earlier values cannot be used after this.
  Value begin_head(Value x);
  Plan finish(Value logits);

 private:
  Graph& graph() { return plan_.head.widths.empty() ? plan_.decoder : plan_.head; }
  Value append(Op op, std::vector<Value> inputs, int width);

  Plan plan_;
};

}  // namespace ingot
