// A model as data: coarse ops over single-assignment values. `tests/interpreter` defines what each means.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "checkpoint/weight.hpp"
#include "plan/picture.hpp"

namespace ingot {

/// A [rows, width] array with one row for each token of a step, or each patch of a picture. It
/// indexes `Graph::widths`.
using Value = int32_t;

/// What a LoRA adapter adds to a projection: `x * down^T * up^T`. Both are floats, and `up` holds the scale.
struct LowRank {
  int adapter = 0;  // below Plan::adapters
  WeightPtr down;   // [rank, in]
  WeightPtr up;     // [out, rank]
};

constexpr int kMostRank = 256;

/// `x * weight^T + bias`, plus the update for the adapter of the row's segment, if there is one.
struct Projection {
  WeightPtr weight;  // [out, in]
  WeightPtr bias;    // [1, out] floats, or null
  /// At most one for each adapter. Only in the nodes `Linear` and `GatedLinear` of the decoder and the head.
  std::vector<LowRank> updates;
};

/// `x / sqrt(mean(x^2) + epsilon) * weight`.
struct RmsNorm {
  WeightPtr weight;  // [1, width] floats; null where the norm is optional and absent
  float epsilon = 0;
};

/// Rotates channel i of a head with channel i + n by the angle `position * frequencies[i]`, computed
/// in f32, where n is the number of frequencies. Channels from 2n on stay as they are.
struct Rope {
  std::vector<float> frequencies;
  float magnitude = 1;        // multiplies both cosine and sine
  std::vector<uint8_t> axes;  // for each frequency, which of a row's `Place`s it takes; empty for the first
  /// If not empty, these take the place of `frequencies` for a segment that `is_long`, as in LongRoPE.
  std::vector<float> long_frequencies;

  const std::vector<float>& frequencies_for(bool is_long) const {
    return is_long && !long_frequencies.empty() ? long_frequencies : frequencies;
  }
  bool operator==(const Rope&) const = default;
};

/// Multiplies a row's queries by `1 + gain * log(1 + floor(time / period))`.
struct QueryGrowth {
  float gain = 0;
  int period = 1;

  float at(int time) const;
};

enum class Activation : uint8_t {
  silu,
  gelu_tanh,
  gelu_erf,  // only in `Activate` and `Gate`
  sigmoid,
  /// Only in a gated pair: `g * sigmoid(1.702 * g) * (u + 1)`, where g is the gate capped at a limit and u is
  /// the up value clamped to that limit on both sides.
  clamped_swiglu,
  /// Only in a gated pair whose gate has no weight. The up value is then the gate too, and so is squared.
  relu,
};

constexpr int kMostExpertGroups = 32;

/// Makes a router weigh each expert by the sigmoid of its logit, and choose by the sum of that and `bias`.
struct SigmoidScores {
  WeightPtr bias;  // [1, experts], or null
  /// The experts are so many runs of at least two. Only those of the `open_groups` whose two best sum to the
  /// most may be chosen.
  int groups = 1;
  int open_groups = 1;
  float epsilon = 1e-20F;  // is added to the sum by which weights are renormalized
};

/// Chooses each row's experts and weighs them. It takes the `chosen` largest logits, with ties going to the
/// lower index, and their weights are a softmax of the logits.
struct Router {
  Projection logits;  // [experts, in]
  int chosen = 0;
  bool renormalize = true;  // the weights are divided by their sum over the chosen experts
  WeightPtr scales;         // [1, experts], multiplies the weights; or null
  std::optional<SigmoidScores> sigmoid;
};

/// A causal convolution of each channel by itself. Its last inputs are recurrent state.
struct Convolution {
  WeightPtr weights;  // [channels, taps] floats; the last tap meets the current token
  WeightPtr bias;     // [1, channels], or null
};

struct DeltaShape {
  int key_heads = 0;
  int key_size = 0;
  int value_heads = 0;
  int value_size = 0;
  int taps = 0;  // of the convolution

  /// Of the convolution.
  constexpr int channels() const { return 2 * key_heads * key_size + value_heads * value_size; }
};

namespace op {

/// The table's row for each token, times `scale`. A tied head shares the `WeightPtr`, and devices keep one
/// copy.
struct Embed {
  WeightPtr table;
  float scale = 1;
};

/// Each head hashes a row's token and some of those before it to a row of the table. The result is those rows
/// side by side. With t[i] as the token i places back, and n as the head's `tokens`, its row is
///
///     first_row + (t[0] * multipliers[0] ^ ... ^ t[n - 1] * multipliers[n - 1]) % rows
///
/// `end_token` stands for every token before the sequence's start, and before an earlier row's `end_token`.
/// The state is one f32 for each of t[1] and on: the token plus 1, or 0 where `end_token` stands in.
///
/// The table may be larger than any memory. So it is none of `matrices_of`, and no device loads it.
struct NgramEmbed {
  struct Head {
    int tokens = 0;
    int first_row = 0;
    int rows = 0;
  };

  WeightPtr table;
  int state = 0;                      // indexes Plan::states
  std::vector<uint64_t> multipliers;  // no product with a token reaches 2^63
  std::vector<Head> heads;
  int32_t end_token = 0;
};

/// Inputs: x. If the norm is narrower than x, each run of its width is normed by itself.
struct Norm {
  RmsNorm norm;
  int groups = 1;  // the mean is taken over each of so many equal parts of the norm's width
};

/// Inputs: x. With silu, gelu_tanh or gelu_erf.
struct Activate {
  Activation activation = Activation::gelu_tanh;
  int dropped = 0;  // the result lacks so many of the last columns
};

/// Inputs: x. The results of the parts, side by side. Their formats may differ, and a weight may occur twice.
struct Linear {
  std::vector<Projection> parts;
  float soft_cap = 0;  // if set, each result z becomes soft_cap * tanh(z / soft_cap)
};

/// Inputs: x, as `heads` runs of equal width. Each keeps its first `passed` channels, and the product of the
/// rest with that head's own matrix follows them.
struct HeadLinear {
  WeightPtr weight;  // [heads * out, in]
  int heads = 0;
  int passed = 0;
};

/// Inputs: x. `activation(gate(x)) * up(x)`, with silu, gelu_tanh or relu. The two formats may differ.
struct GatedLinear {
  Projection gate;
  Projection up;
  Activation activation = Activation::silu;
};

/// Inputs: gate, x. `activation(gate) * x[first_column : first_column + the gate's width]`. A gate of width 1
/// multiplies all of x instead.
struct Gate {
  Activation activation = Activation::sigmoid;
  int first_column = 0;
};

/// Inputs: x, and what the router reads, which may be x too. The weighted sum of `down(activation(gate(x),
/// up(x)))` over the experts that the router chooses, and the shared expert if there is one.
struct Experts {
  /// An expert that every row takes, with the weight `sigmoid(logit(what the router reads))`, or 1.
  struct Shared {
    GatedLinear inner;
    Projection down;
    Projection logit;  // [1, in], or without a weight
  };

  Router router;
  /// The experts' matrices one below the other, as [experts * out, in], and likewise their biases.
  Projection gate;
  Projection up;
  Projection down;
  Activation activation = Activation::silu;
  float limit = 0;  // of clamped_swiglu
  std::optional<Shared> shared;
  bool on_cpu = false;  // A GPU leaves `gate`, `up` and `down` in the host's memory. See placement.hpp.

  int count() const { return router.logits.weight->rows(); }
  int inner_width() const { return up.weight->rows() / count(); }
  int output_width() const { return down.weight->rows() / count(); }
};

/// Inputs: [queries | key], as heads of `BlockIndex::key_size`. Chooses the blocks that a row attends to.
///
/// A block's last row stores its index key: the mean of its rows' keys, normed, with RoPE at the place of its
/// first row. Queries are normed and take RoPE too. Each whole block up to a row, even one that the row ends,
/// scores the sum over heads of `max(query . index key, 0)`. The `chosen` best are taken, with ties going to
/// the earlier, and so is the row's own block if it is unfinished.
///
/// The result has `chosen + 1` columns: those blocks' numbers in rising order, and then -1. Only `Attention`
/// reads it, so a device may hold it in any form. The state is the sum of the unfinished block's keys,
/// and then the `Place` of its first row. With no heads it only stores, and nothing may read its result.
struct ChooseBlocks {
  int heads = 0;
  int chosen = 0;
  int cache = 0;  // indexes Plan::caches
  int rope = 0;   // indexes Plan::ropes
  int state = 0;  // indexes Plan::states
  RmsNorm query_norm;
  RmsNorm key_norm;
};

/// Inputs: [queries | keys | values | gates]. Norms each head, applies RoPE to queries and keys, stores the
/// keys and values in the cache, and attends causally. Query head h reads cached head h / (heads / kv_heads).
/// With no heads it only stores, and has no result. For a `KvCache::latent`, the input has no values.
///
/// If it has heads and its cache has a `BlockIndex`, a second input comes from `ChooseBlocks`, and a row sees
/// only those blocks.
struct Attention {
  int heads = 0;
  int cache = 0;  // indexes Plan::caches, which has the head size and the window
  int rope = 0;   // indexes Plan::ropes
  RmsNorm query_norm;
  RmsNorm key_norm;
  float scale = 1;  // of the scores
  RmsNorm value_norm;
  WeightPtr sinks;  // [1, heads], or null: one more score for each head, unscaled and with no value behind it
  bool gated = false;       // the input has gates, and the result is multiplied by their sigmoid
  bool stores = true;       // if not, the input has no keys and values: an earlier op has stored this step's
  bool sees_image = false;  // a row of an `ImageRun` sees that whole run too, but no further back than before
  QueryGrowth growth;
};

/// Inputs: [queries | keys | values | z | b | a], where z is as wide as the values, and b and a have one
/// column for each value head. Queries, keys and values pass the convolution and silu. Each
/// query and key head is divided by sqrt(its sum of squares + 1e-6), and queries by sqrt(key_size). Value
/// head j uses key head j / (value_heads / key_heads), and for each token in turn updates its state S,
/// [key_size, value_size]:
///
///     S *= exp(-exp(decay_log) * softplus(a + decay_bias))
///     S += k (x) sigmoid(b) * (v - S^T k)
///
/// Its result is `norm(S^T q) * gate(z)`.
struct GatedDelta {
  DeltaShape shape;
  int state = 0;  // indexes Plan::states
  Convolution convolution;
  WeightPtr decay_log;                 // [1, value_heads]
  WeightPtr decay_bias;                // [1, value_heads]
  RmsNorm norm;                        // of each head
  Activation gate = Activation::silu;  // or sigmoid, but not in `Mamba`
};

/// Mamba-2. Inputs: [queries | keys | values | z | a], which its paper calls C, B, x, z and dt. It is
/// `GatedDelta` with queries and keys as the silu leaves them, and with t = softplus(a + decay_bias):
///
///     S = S * exp(-exp(decay_log) * t) + k (x) t * v
///
/// Its result is `norm((S^T q + skip * v) * silu(z))`. That norm's weight is as wide as the result, and it
/// takes the mean over all the value heads of one key head.
struct Mamba {
  GatedDelta recurrence;
  WeightPtr skip;  // [1, value_heads]
};

/// Inputs: [b | c | x], of equal widths. `c * convolution(b * x)`.
struct GatedConvolution {
  int state = 0;  // indexes Plan::states
  Convolution convolution;
};

/// Inputs: x. `silu(convolution(x))`, where the taps lie `dilation` tokens apart.
struct DilatedConvolution {
  int state = 0;  // indexes Plan::states
  Convolution convolution;
  int dilation = 1;
};

// A model may have several residual streams, which lie side by side in one value. Below, x[c] is the part of
// x for stream c.

/// Inputs: gates, x. The sum over the streams of `sigmoid(gates[c]) * x[c]`.
struct ReadStreams {
  int streams = 0;
};

/// Inputs: x, y, logits. Stream c is `x[c] + 2 * sigmoid(l[c]) * y`, where l is the last `streams` logits.
struct WriteStreams {
  int streams = 0;
};

/// Inputs: queries, keys, y. With `s = queries[c] . keys[c] / sqrt(y's width)`, stream c is
/// `sigmoid(sign(s) * sqrt(max(|s|, 1e-6))) * y`.
struct MatchStreams {
  int streams = 0;
};

/// Inputs: a, b. `(a + b) * scale`.
struct Add {
  float scale = 1;
};

/// Inputs: x. A row of an `ImageRun` is replaced by as many columns of its features, or has them added.
struct ImageRows {
  int first_column = 0;
  bool adds = false;
};

/// The inputs side by side.
struct Concat {};

/// Inputs: x, or none in the draft graph. Each row gets the row of x before it, and the first of a segment
/// gets the kept row `Segment::kept_in`.
struct Previous {};

/// Inputs: x. Keeps the rows that `Segment::kept_at` names, for a later step's `Previous`. It has no result.
struct Keep {};

// The rest occur only in a tower, which may also hold Norm, Activate, Linear, GatedLinear, Gate, Add
// and Concat.

/// Each patch as (row, column, channel), with a byte p as `p * scale[channel] + offset[channel]`.
struct Patches {
  std::array<float, 3> scale{};
  std::array<float, 3> offset{};
};

/// Inputs: x. Adds each patch's `position_taps` of the table.
struct Locate {
  WeightPtr table;  // floats, as wide as x
  int side = 0;
  bool square = false;
};

/// Inputs: x. `(x - mean) / sqrt(variance + epsilon) * weight + bias` over whole rows.
struct LayerNorm {
  WeightPtr weight;  // [1, width]
  WeightPtr bias;    // [1, width]
  float epsilon = 0;
};

/// Inputs: x.
struct Clamp {
  float low = 0;
  float high = 0;
};

/// Inputs: [queries | keys | values], each of `heads` heads. Norms each head, applies RoPE to queries and
/// keys, and lets every patch attend to all.
///
/// A head has n = head_size / 4 frequencies. If `halves`, channel i < n rotates with channel i + n by the
/// patch's column, and channel 2n + i with 3n + i by its row. Otherwise channel i rotates with 2n + i by the
/// row, and channel n + i with 3n + i by the column.
struct PatchAttention {
  int heads = 0;
  int head_size = 0;
  float scale = 1;  // of the scores
  std::vector<float> frequencies;
  bool halves = false;
  RmsNorm query_norm;
  RmsNorm key_norm;
  RmsNorm value_norm;
  std::vector<float> column_frequencies;  // if they differ from those of the row

  const std::vector<float>& by_column() const {
    return column_frequencies.empty() ? frequencies : column_frequencies;
  }
};

/// Inputs: x, with a row for each patch. Gives a row for each token: those of its patches side by side.
struct Join {};

/// Inputs: x, with a row for each patch. Gives a row for each token: `(mean * scale - shift) * gain` in f32,
/// where the mean is over its patches.
struct Pool {
  float scale = 1;
  WeightPtr shift;  // [1, width]; null if `gain` is
  WeightPtr gain;
};

}  // namespace op

using Op =
    std::variant<op::Embed, op::Norm, op::Linear, op::HeadLinear, op::GatedLinear, op::Gate, op::Experts,
                 op::Attention, op::GatedDelta, op::Mamba, op::GatedConvolution, op::Add, op::ImageRows,
                 op::Concat, op::Previous, op::Keep, op::Patches, op::Locate, op::LayerNorm, op::Activate,
                 op::Clamp, op::PatchAttention, op::Join, op::Pool, op::NgramEmbed, op::ChooseBlocks,
                 op::DilatedConvolution, op::ReadStreams, op::WriteStreams, op::MatchStreams>;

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
  std::vector<Value> inputs;    // given to it, and made by no node
  std::vector<Value> outputs;
};

/// Layers whose pages are allocated together: one page id stands for the same tokens in each of them.
struct CacheGroup {
  int window = 0;  // a query at q sees the keys in (q - window, q]; 0 for all of them

  bool operator==(const CacheGroup&) const = default;
};

/// One more key for each block of a cache's tokens, which lies in the same page. It is never held in int8.
struct BlockIndex {
  int tokens = 0;    // in a block; divides `kMostBlockTokens`, and is 0 if there is no index
  int key_size = 0;  // a multiple of `tokens`

  explicit operator bool() const { return tokens > 0; }
};

/// Divides the tokens in a page of every device.
constexpr int kMostBlockTokens = 32;

/// The keys and values of one layer.
struct KvCache {
  int group = 0;  // indexes Plan::groups
  int kv_heads = 0;
  int head_size = 0;
  /// If not 0, no values are stored: the last so many channels of a key are its value too. RoPE turns none of
  /// them, and they alone pass `value_norm`. Such attention has no other norms, sinks, gates or window.
  int latent = 0;
  BlockIndex index;  // only without a latent or a window

  int sides() const { return latent > 0 ? 1 : 2; }
  int value_size() const { return latent > 0 ? latent : head_size; }
};

/// What one recurrent layer keeps of a sequence, whatever its op: a matrix in f32 for each head, and the
/// last rows of a convolution's input. One state slot holds this for all such layers.
struct RecurrentState {
  int heads = 0;
  int rows = 0;  // of each matrix
  int columns = 0;
  int history_rows = 0;
  int channels = 0;  // in each of those

  int64_t matrix_values() const { return int64_t{heads} * rows * columns; }
  int64_t history_values() const { return int64_t{history_rows} * channels; }
};

/// Turns a picture into features: a row for each of its tokens, in row order.
struct Tower {
  PatchShape shape;
  Graph graph;  // its one output is the features, and its last layer ends with its last node

  int stages() const { return static_cast<int>(graph.layer_ends.size()); }
  int feature_width() const { return graph.widths[graph.outputs[0]]; }
};

/// What the head takes of a decoder's output: the readout's row, or the mean or the maximum of each column
/// over the segment's rows up to that one.
enum class Gathering : uint8_t { row, mean, max };

struct Plan {
  std::optional<Tower> tower;
  /// Runs on every row of a batch, starting from its tokens.
  Graph decoder;
  /// Runs on the rows that have a readout. Its inputs are those rows of the decoder's outputs, and its one
  /// output is the logits. It holds whatever follows the last op that mixes rows, so no `Embed`,
  /// `ImageRows`, `Attention` or op with recurrent state.
  Graph head;
  Gathering gathering = Gathering::row;
  /// Guesses the token after a row that the decoder has yet to run, from that row's token and a kept row. Its
  /// one output is the logits. It attends over a cache of its own, which the decoder fills for its rows.
  std::optional<Graph> draft;
  int kept_width = 0;  // of the rows of `op::Keep`
  std::vector<CacheGroup> groups;
  std::vector<KvCache> caches;
  std::vector<Rope> ropes;
  int longest_short = 0;  // a sequence of more tokens takes the ropes' long frequencies in all its rows; or 0
  std::vector<RecurrentState> states;
  int adapters = 0;

  int vocabulary_size() const { return head.widths[head.outputs[0]]; }
  std::vector<const Graph*> graphs() const;
  /// Whether the draft graph chooses blocks, and so carries on a recurrent state of the decoder.
  bool draft_has_state() const;

  /// Each op of one kind, in all the graphs.
  template <class Kind>
  std::vector<const Kind*> ops() const {
    std::vector<const Kind*> found;
    for (const Graph* graph : graphs()) {
      for (const Node& node : graph->nodes) {
        if (const auto* op = std::get_if<Kind>(&node.op)) found.push_back(op);
      }
    }
    return found;
  }
};

/// The matrices of a plan (tables and projections, without norms and biases), each once, in order of use.
std::vector<WeightPtr> matrices_of(const Plan& plan);

/// For each value, the index of the last node that reads it: `nodes.size()` for an output, -1 if none does.
std::vector<int> last_uses(const Graph& graph);

/// For each value, how often it is an input. Being an output counts once more.
std::vector<int> use_counts(const Graph& graph);

/// For each value of a tower, the patches that one of its rows stands for: 1, or all those of a token.
std::vector<int> patches_per_row(const Tower& tower);

}  // namespace ingot
