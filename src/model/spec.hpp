// A model as its paper would describe it: layers of a mixer and a feed-forward, with their weights bound.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "model/tower_spec.hpp"
#include "plan/builder.hpp"
#include "plan/plan.hpp"

namespace ingot {

/// Chooses the blocks of tokens that attention sees.
struct Indexer {
  Projection input;  // gives what `op::ChooseBlocks` takes
  op::ChooseBlocks choose;
};

struct SoftmaxAttention {
  std::vector<Projection> inputs;  // side by side, they give what `op::Attention` takes
  Projection output;
  AttentionOptions options;
  std::optional<Indexer> indexer;
};

/// All heads share one key: `[turning_key(x) | value_norm(latent(x))]`, whose latent is the value too. So
/// each query is first mapped into the latent's space, and each result back out of it.
struct LatentAttention {
  Projection query_latent;  // If it has a weight, `queries` reads its result under `query_norm`, and not x.
  RmsNorm query_norm;
  Projection queries;  // In each head, the channels that RoPE turns come first.
  op::HeadLinear to_latent;
  Projection turning_key;
  Projection latent;
  op::HeadLinear to_values;
  Projection output;
  AttentionOptions options;
};

struct DeltaMixer {
  std::vector<Projection> inputs;  // side by side, they give what `op::GatedDelta` takes
  op::GatedDelta delta;
  Projection output;
};

struct MambaMixer {
  std::vector<Projection> inputs;  // side by side, they give what `op::Mamba` takes
  op::Mamba mamba;
  Projection output;
};

struct ConvolutionMixer {
  Projection input;  // gives what `op::GatedConvolution` takes
  Convolution convolution;
  Projection output;
};

struct GatedMlp {
  Projection gate;  // without a weight for relu
  Projection up;
  Projection down;
  Activation activation = Activation::silu;
};

/// The sum of an MLP and of experts, each normed. The experts and their router norm the residual themselves.
struct MlpBesideExperts {
  GatedMlp mlp;
  RmsNorm mlp_output_norm;
  RmsNorm router_norm;
  RmsNorm experts_norm;
  op::Experts experts;
  RmsNorm experts_output_norm;
};

/// `shared(x) + up(experts(down(x)))`, where the experts work on fewer channels but their router reads x.
struct LatentExperts {
  Projection down;
  op::Experts experts;
  Projection up;
  GatedMlp shared;
};

/// What lets tokens see each other.
using Mixer = std::variant<SoftmaxAttention, LatentAttention, DeltaMixer, MambaMixer, ConvolutionMixer>;
/// What works on each token alone.
using FeedForward = std::variant<GatedMlp, op::Experts, MlpBesideExperts, LatentExperts>;

/// A second embedding, with a slice for each layer: `(table[token] * sqrt(the slice's width) +
/// norm(projection(embedding))) / sqrt(2)`, where each slice is normed by itself.
struct LayerInputs {
  WeightPtr table;
  Projection projection;
  RmsNorm norm;
};

/// `x += norm(projection(gelu(gate(x)) * the layer's slice of the layer inputs))`.
struct LayerInputGate {
  Projection gate;
  Projection projection;
  RmsNorm norm;
};

/// How a part of a model with C residual streams reads and writes them. With n as the part's norm of each
/// stream, it reads the mean over the streams of `sigmoid(up(silu(down(n) / C))) * n`. Stream c then gains
/// its result times `2 * sigmoid(inject(n) / C)[c]`.
struct StreamGates {
  Projection down;
  Projection up;
  Projection inject;  // without a weight for the head
};

/// What hashed n-grams add to the residual streams x: `g + convolution(convolution_norm(g))`, where g is
/// `op::MatchStreams` of `query_norm(x)`, `key_norm(keys(rows))` and `value(rows)`.
struct NgramInput {
  op::NgramEmbed rows;
  Projection keys;
  Projection value;
  RmsNorm key_norm;
  RmsNorm query_norm;
  RmsNorm convolution_norm;
  Convolution convolution;
  int dilation = 1;
};

/// `x += mixer(mixer_norm(x))`, then `x += feed_forward(feed_forward_norm(x))`. A layer whose norm for
/// one of the two has no weight lacks that part. The rest is optional.
struct Layer {
  RmsNorm mixer_norm;
  Mixer mixer;
  RmsNorm mixer_output_norm;
  RmsNorm feed_forward_norm;
  FeedForward feed_forward;
  RmsNorm feed_forward_output_norm;
  std::optional<LayerInputGate> input_gate;
  float scale = 1;  // of x, at the end
  // With several streams, whose norms are as wide as all of them.
  std::optional<NgramInput> ngrams;  // before the mixer
  StreamGates mixer_gates;
  StreamGates feed_forward_gates;
};

/// A multi-token-prediction layer. From a token, and the normed result of the row before it, it guesses the
/// next: `head(norm(layer(projection([embedding_norm(embedding) | hidden_norm(that row)]))))`. Its own normed
/// result stands in for that row in the next guess.
///
/// With several streams, that row is all of them, as the last layer leaves them, and so is its own result.
/// The layer's stream c then starts as `projection(embedding_norm(embedding)) +
/// hidden_projection(hidden_norm(that row)[c])`, and the head reads them through `gates`.
struct DraftLayer {
  RmsNorm embedding_norm;
  RmsNorm hidden_norm;
  Projection projection;
  Layer layer;  // with attention; unless that is latent, its second and third inputs are keys and values
  RmsNorm norm;
  // With several streams.
  int hidden_norm_groups = 1;  // as in `op::Norm`
  WeightPtr hidden_projection;
  StreamGates gates;
};

struct ModelSpec {
  std::optional<TowerSpec> tower;
  WeightPtr embedding;
  float embedding_scale = 1;
  std::optional<LayerInputs> layer_inputs;
  std::vector<Layer> layers;
  int streams = 1;  // of the residual, which each start as the embedding
  RmsNorm final_norm;
  StreamGates final_gates;
  Projection head;     // shares the embedding's `WeightPtr` if the two are tied
  float soft_cap = 0;  // of the logits
  int context_tokens = 0;
  int longest_short = 0;  // as in `Plan`
  std::optional<DraftLayer> draft;
};

/// Of every `period` outputs, the `count` from `first` on.
Projection select_outputs(const Projection& projection, int period, int first, int count);
/// In each run of `order.size()` outputs, output i becomes that which was `order[i]`. There is no bias.
Projection reorder_outputs(const Projection& projection, const std::vector<int>& order);

Plan lower(const ModelSpec& spec);

/// Such as "attention (16 heads of 128, 8 key/value heads), gated MLP (3072)".
std::string describe(const Layer& layer);

}  // namespace ingot
