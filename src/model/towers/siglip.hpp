// SigLIP's encoder, which reads squares of one size.
#pragma once

#include "model/towers/towers.hpp"

namespace ingot {

constexpr int kMostSquareSide = 4096;  // in pixels; Idefics3's processor makes no image longer

/// For keys that a config leaves out. They differ between the classes that describe this encoder.
struct SiglipDefaults {
  int hidden = 0;
  int heads = 0;
  int patch_pixels = 0;
};

class SiglipBinder {
 public:
  /// `root` is what the names of its tensors start with.
  SiglipBinder(const TowerSource& source, std::string root, SiglipDefaults defaults);

  /// `key` of the whole config is what gave the `block` of patches along a token's side, or 0 if none fits.
  PatchShape shape_of(const std::string& key, int block) const;
  /// Of one square. Throws if the user allows an image fewer.
  int tokens_of(const PatchShape& shape) const;
  /// The side to which a processor resizes, which may leave a rim that no patch covers.
  int read_side(const JsonField& size, const std::string& key) const;
  /// `encoder` has what follows the layers.
  TowerSpec bind(const PatchShape& shape, const JsonField& processor, SiglipEncoder encoder) const;

  const int hidden;
  const int pixels;      // along a patch
  const int image_side;  // in pixels
  const int side;        // in patches
  const float epsilon;

 private:
  PlainLayer bind_layer(const std::string& prefix) const;

  const TowerSource& source_;
  std::string root_;
  int heads_;
};

}  // namespace ingot
