// A model as data: coarse ops over single-assignment values. `interpreter.cpp` defines what each op means.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "checkpoint/weight.hpp"

namespace ingot {

/// A [rows, width] array with one row for each token of a step. It indexes `Graph::widths`.
using Value = int32_t;

/// `x * weight^T + bias`.
struct Projection {
  WeightPtr weight;  // [out, in]
  WeightPtr bias;    // [1, out] floats, or null
};

/// `x / sqrt(mean(x^2) + epsilon) * weight`.
struct RmsNorm {
  WeightPtr weight;  // [1, width] floats; null where the norm is optional and absent
  float epsilon = 0;
};

/// Turns channel i of a head with channel i + n by the angle `position * frequencies[i]`, the product taken
/// in f32, where n is the number of frequencies. Channels from 2n on stay as they are.
struct Rope {
  std::vector<float> frequencies;
  float magnitude = 1;  // multiplies both cosine and sine

  bool operator==(const Rope&) const = default;
};

enum class Activation : uint8_t { silu };

namespace op {

/// The table's row for each token. A tied head shares the `WeightPtr`, and devices keep one copy.
struct Embed {
  WeightPtr table;
};

/// Inputs: x.
struct Norm {
  RmsNorm norm;
};

/// Inputs: x. The results of the parts, side by side. Their formats may differ.
struct Linear {
  std::vector<Projection> parts;
};

/// Inputs: x. `activation(gate(x)) * up(x)`. The two formats may differ.
struct GatedLinear {
  Projection gate;
  Projection up;
  Activation activation = Activation::silu;
};

/// Inputs: [queries | keys | values]. Norms and turns each query and key head, stores the keys and values in
/// the cache, and attends causally. Query head h reads cached head h / (heads / kv_heads).
struct Attention {
  int heads = 0;
  int cache = 0;  // indexes Plan::caches, which has the head size and the window
  int rope = 0;   // indexes Plan::ropes
  RmsNorm query_norm;
  RmsNorm key_norm;
  float scale = 1;  // of the scores
};

/// Inputs: a, b.
struct Add {};

}  // namespace op

using Op = std::variant<op::Embed, op::Norm, op::Linear, op::GatedLinear, op::Attention, op::Add>;

struct Node {
  Op op;
  std::vector<Value> inputs;
  Value output = 0;
};

/// One entry point: nodes in the order in which they run.
struct Graph {
  std::vector<int> widths;  // of each value
  std::vector<Node> nodes;
  std::vector<int> layer_ends;  // for each layer that ends in this graph, the number of nodes up to there
  Value result = 0;
};

/// Layers whose pages are allocated together: one page id stands for the same tokens in each of them.
struct CacheGroup {
  int window = 0;  // a query at q sees the keys in (q - window, q]; 0 for all of them

  bool operator==(const CacheGroup&) const = default;
};

/// The keys and values of one layer.
struct KvCache {
  int group = 0;  // indexes Plan::groups
  int kv_heads = 0;
  int head_size = 0;
};

struct Plan {
  /// Runs on every row of a batch, starting from its tokens.
  Graph decoder;
  /// Runs on the rows that have a readout. Its value 0 is those rows of the decoder's result, and its own
  /// result is the logits. It holds whatever follows the last op that mixes rows, so neither `Embed` nor
  /// `Attention`.
  Graph head;
  std::vector<CacheGroup> groups;
  std::vector<KvCache> caches;
  std::vector<Rope> ropes;

  int vocabulary_size() const { return head.widths[head.result]; }
};

/// The matrices of a plan (tables and projections, without norms and biases), each once, in order of use.
std::vector<WeightPtr> matrices_of(const Plan& plan);

/// For each value, the index of the last node that reads it: `nodes.size()` for the result, -1 if none does.
std::vector<int> last_uses(const Graph& graph);

}  // namespace ingot
