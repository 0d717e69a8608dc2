// The vision towers as their papers would describe them, with their weights bound.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <variant>
#include <vector>

#include "base/resampling.hpp"
#include "ingot/token.hpp"
#include "plan/builder.hpp"

namespace ingot {

/// For a tower that reads only squares of one size.
struct Squares {
  int side = 0;    // in pixels
  int tokens = 0;  // of each
  /// If set, an image's longer side is first resized to this, and each square has a label in the prompt.
  int longest_side = 0;
  bool splits = false;  // The image is then cut into tiles, and one more square shows the whole.

  /// How many tiles the longer side may have, if an image is to take no more than `most_tokens`.
  int tiles_along(int most_tokens) const;
};

/// For a tower that reads an image in its own proportions, and a prompt in which a token ends each line of
/// it.
struct Lines {
  int longest_side = 0;  // in pixels; a longer image is shrunk
};

/// How a model wants an image sized, and written into a prompt.
struct ImageRules {
  Resampling filter = Resampling::bicubic;
  // If one of these two is set, the next four do not apply.
  std::optional<Squares> squares;
  std::optional<Lines> lines;
  /// Every image is scaled to as many tokens as it may take. Otherwise its sides are only rounded, unless its
  /// area is outside the two limits.
  bool fills = false;
  int64_t least_pixels = 0;
  int64_t most_pixels = 0;
  int most_side = std::numeric_limits<int>::max();  // in pixels, once resized

  Token placeholder = 0;       // which a chat template writes once for each image
  Token row = 0;               // what the decoder embeds in each of an image's rows
  std::optional<Token> begin;  // before those rows, if the template does not write it
  std::optional<Token> end;
};

/// A projection between two clamps.
struct ClippedProjection {
  static constexpr float kOpen = std::numeric_limits<float>::infinity();

  Projection projection;
  op::Clamp input{-kOpen, kOpen};
  op::Clamp output{-kOpen, kOpen};
};

/// Gemma 4's: layers like its decoder's, and then the mean of each token's patches.
struct PooledEncoder {
  struct Layer {
    RmsNorm attention_norm;
    std::vector<ClippedProjection> qkv;
    op::PatchAttention attention;
    ClippedProjection output;
    RmsNorm attention_output_norm;
    RmsNorm mlp_norm;
    ClippedProjection gate;
    ClippedProjection up;
    ClippedProjection down;
    RmsNorm mlp_output_norm;
  };

  std::vector<Layer> layers;
  op::Pool pool;
  RmsNorm norm;
  Projection projection;
};

/// `down(activation(up(x)))`.
struct PlainMlp {
  Projection up;
  Projection down;
  Activation activation = Activation::gelu_tanh;
};

/// The layer of the original vision transformer.
struct PlainLayer {
  op::LayerNorm attention_norm;
  std::vector<Projection> qkv;
  Projection output;
  op::LayerNorm mlp_norm;
  PlainMlp mlp;
};

/// Qwen's: plain layers, and then an MLP over each token's patches side by side.
struct MergingEncoder {
  struct Merger {
    op::LayerNorm norm;
    PlainMlp mlp;
  };
  /// DeepStack: the nth of these is added to the image's rows after the decoder's nth layer.
  struct Tap {
    int layer = 0;  // whose result it reads
    Merger merger;  // which norms after joining the patches
  };

  op::PatchAttention attention;
  std::vector<PlainLayer> layers;
  Merger merger;
  std::vector<Tap> taps;
};

/// Plain layers without RoPE, and then a projection of each token's patches.
struct SiglipEncoder {
  op::PatchAttention attention;
  std::vector<PlainLayer> layers;
  op::LayerNorm norm;
  /// If set, the projection reads the mean of those patches under this norm, and not all side by side.
  std::optional<RmsNorm> pooled_norm;
  Projection projection;
};

/// Pixtral's: Llama's layers, and then a projection of each token's patches side by side, and an MLP.
struct GatedEncoder {
  struct Layer {
    RmsNorm attention_norm;
    std::vector<Projection> qkv;
    Projection output;
    RmsNorm mlp_norm;
    Projection gate;
    Projection up;
    Projection down;
  };

  RmsNorm input_norm;
  op::PatchAttention attention;
  Activation activation = Activation::silu;
  std::vector<Layer> layers;
  RmsNorm norm;
  Projection merger;
  PlainMlp mlp;
};

/// Each patch is a token, and sees no other before the decoder.
struct NoEncoder {
  op::LayerNorm position_norm;
  RmsNorm norm;
  Projection projection;
};

struct TowerSpec {
  PatchShape shape;
  op::Patches patches;
  std::optional<op::LayerNorm> patch_norm;
  Projection embedding;
  std::optional<op::LayerNorm> embedding_norm;
  std::optional<op::Locate> locate;
  std::variant<PooledEncoder, MergingEncoder, SiglipEncoder, GatedEncoder, NoEncoder> encoder;

  /// How many of the decoder's layers have features added after them.
  int deep_layers() const;
};

/// Its features are the image's embeddings, and beside them those for each of the `deep_layers`.
void lower(PlanBuilder& b, const TowerSpec& tower);

}  // namespace ingot
