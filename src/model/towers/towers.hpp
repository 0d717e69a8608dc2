// One function for each kind of vision tower, and what they share.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "base/json_field.hpp"
#include "model/binder.hpp"
#include "model/layers/rope.hpp"
#include "model/spec.hpp"

namespace ingot {

constexpr int kMaxPatchPixels = 64;
constexpr int kMaxPatchBlock = 8;

struct TowerSource {
  JsonField config;                    // the whole of config.json
  JsonField vision;                    // its vision_config
  std::optional<JsonField> processor;  // none with random weights, which take the published settings
  Binder& binder;                      // made by `Binder::of_tower`
  std::optional<int> tokens;           // the most of one image, if the user chose
};

/// Where in the decoder an image's rows see each other both ways.
enum class Sight : uint8_t { nowhere, windowed_layers, all_layers };

/// A tower, and what it asks of the prompt and of the decoder.
struct Vision {
  TowerSpec tower;
  ImageRules rules;
  int tokens = 0;  // the most of one image
  Sight sight = Sight::nowhere;
  std::optional<AxisPairs> axis_pairs;
};

/// `decoder` has been bound already. Each refuses what it cannot run exactly.
Vision gemma3_tower(const TowerSource& source, const ModelSpec& decoder);
Vision idefics3_tower(const TowerSource& source, const ModelSpec& decoder);
Vision pixtral_tower(const TowerSource& source, const ModelSpec& decoder);
Vision unified_tower(const TowerSource& source, const ModelSpec& decoder);
Vision pooled_tower(const TowerSource& source, const ModelSpec& decoder);
Vision merging_tower(const TowerSource& source, const ModelSpec& decoder);

/// What Gemma 4's two kinds of tower have in common.
PatchShape read_gemma4_patches(const TowerSource& source);
Vision gemma4_vision(const TowerSource& source, const ModelSpec& decoder, TowerSpec tower);

op::LayerNorm bind_layer_norm(Binder& binder, const std::string& module, int width, float epsilon);
/// The kernel of a convolution over three colours and a `window`, as a matrix with the colour last. That is
/// how MLX stores it, while publishers put the colour first.
WeightPtr bind_convolution(Binder& binder, const std::string& name, int outputs, const Shape& window);
/// A table with a row for each place of a square.
op::Locate bind_square_table(Binder& binder, const std::string& module, int side, int width);

/// Refuses `key` of `level` if the shape's tokens are too wide.
PatchShape checked_patch_shape(PatchShape shape, const JsonField& level, const std::string& key);
/// `block_key` holds the patches along a token's side, which are `usual_block` if it is absent.
PatchShape read_patch_shape(const JsonField& vision, const std::string& block_key, int usual_block);

/// What the processor's class does if its file is silent.
struct PixelDefaults {
  bool normalize = false;
  std::array<double, 3> mean{0, 0, 0};
  std::array<double, 3> deviation{1, 1, 1};
};

/// What the processor makes of each byte.
op::Patches read_pixel_scaling(const JsonField& processor, const PixelDefaults& defaults);

/// Refuses a processor that does not resize, or that does so with another filter than these.
Resampling read_filter(const JsonField& processor, Resampling absent);

/// Refuses a processor whose `key`, which is `absent` if missing, is not the tower's `value`.
void expect_as_in_tower(const JsonField& processor, const std::string& key, int absent, int value);

/// Refuses an activation other than GELU in its tanh form.
void expect_gelu_tanh(const JsonField& vision, const std::string& key);

void expect_three_channels(const JsonField& vision, const std::string& key);

/// Attention without RoPE or norms, and with a scale of 1. `size_key` is what gave the head size.
op::PatchAttention unrotated_patch_attention(const JsonField& vision, int heads, int head_size,
                                             const std::string& size_key);
/// The same with RoPE over two axes.
op::PatchAttention read_patch_attention(const JsonField& vision, int heads, int head_size,
                                        const std::string& size_key, double default_theta);

/// A token of the decoder's vocabulary.
Token read_token(const JsonField& config, const std::string& key, Token absent, const ModelSpec& decoder);

}  // namespace ingot
