// A model as its paper would describe it: layers of a mixer and a feed-forward, with their weights bound.
#pragma once

#include <variant>
#include <vector>

#include "plan/builder.hpp"
#include "plan/plan.hpp"

namespace ingot {

struct SoftmaxAttention {
  Projection query;
  Projection key;
  Projection value;
  Projection output;
  AttentionOptions options;
};

struct GatedMlp {
  Projection gate;
  Projection up;
  Projection down;
  Activation activation = Activation::silu;
};

/// What lets tokens see each other.
using Mixer = std::variant<SoftmaxAttention>;
/// What works on each token alone.
using FeedForward = std::variant<GatedMlp>;

/// `x += mixer(mixer_norm(x))`, then `x += feed_forward(feed_forward_norm(x))`.
struct Layer {
  RmsNorm mixer_norm;
  Mixer mixer;
  RmsNorm feed_forward_norm;
  FeedForward feed_forward;
};

struct ModelSpec {
  WeightPtr embedding;
  std::vector<Layer> layers;
  RmsNorm final_norm;
  Projection head;  // shares the embedding's `WeightPtr` if the two are tied
  int context_tokens = 0;
};

Plan lower(const ModelSpec& spec);

/// Such as "attention (16 heads of 128, 8 key/value heads), gated MLP (3072)".
std::string describe(const Layer& layer);

}  // namespace ingot
