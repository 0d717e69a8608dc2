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

struct TowerSource {
  JsonField config;                    // the whole of config.json
  JsonField vision;                    // its vision_config
  std::optional<JsonField> processor;  // none with random weights, which take the published settings
  Binder& binder;                      // made by `Binder::of_tower`
  std::optional<int> tokens;           // the most of one image, if the user chose
};

/// A tower, and what it asks of the prompt and of the decoder.
struct Vision {
  TowerSpec tower;
  ImageRules rules;
  int tokens = 0;           // the most of one image
  bool sees_image = false;  // in the layers that have a window
  std::optional<AxisPairs> axis_pairs;
};

/// `decoder` has been bound already. Both refuse what they cannot run exactly.
Vision pooled_tower(const TowerSource& source, const ModelSpec& decoder);
Vision merging_tower(const TowerSource& source, const ModelSpec& decoder);

/// `block_key` holds the patches along a token's side, which are `usual_block` if it is absent.
PatchShape read_patch_shape(const JsonField& vision, const std::string& block_key, int usual_block);

/// What the processor's class does if its file is silent.
struct PixelDefaults {
  bool normalize = false;
  std::array<double, 3> mean{0, 0, 0};
  std::array<double, 3> deviation{1, 1, 1};
};

/// What the processor makes of each byte. Refuses steps other than a bicubic resize.
op::Patches read_pixel_scaling(const JsonField& processor, const PixelDefaults& defaults);

/// Refuses a processor whose `key`, which is `absent` if missing, is not the tower's `value`.
void expect_as_in_tower(const JsonField& processor, const std::string& key, int absent, int value);

/// Refuses an activation other than GELU in its tanh form.
void expect_gelu_tanh(const JsonField& vision, const std::string& key);

/// Attention over two axes, without norms and with a scale of 1. `size_key` is what gave the head size.
op::PatchAttention read_patch_attention(const JsonField& vision, int heads, int head_size,
                                        const std::string& size_key, double default_theta);

/// A token of the decoder's vocabulary.
Token read_token(const JsonField& config, const std::string& key, Token absent, const ModelSpec& decoder);

}  // namespace ingot
