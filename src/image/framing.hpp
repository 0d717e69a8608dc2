// How one image becomes the pictures that a tower reads.
#pragma once

#include <optional>
#include <vector>

#include "base/resampling.hpp"
#include "image/sizes.hpp"
#include "plan/picture.hpp"

namespace ingot {

struct Framing {
  Size size;  // once resized
  Resampling filter = Resampling::bicubic;
  std::optional<Size> first;  // to which it is resized before that
  /// If set, the image is cut into squares of this side, and one more shows the whole of it.
  int tile = 0;
  /// Each picture loses the last rows and columns that make no multiple of this.
  int unit = 1;

  /// How many there are across and down.
  Size tiles() const { return tile > 0 ? Size{size.width / tile, size.height / tile} : Size(); }
  int pictures() const { return static_cast<int>(tiles().pixels()) + 1; }
  /// Of each picture.
  Size picture_size() const;
  /// Of all the pictures.
  int64_t bytes() const { return 3 * picture_size().pixels() * pictures(); }

  bool operator==(const Framing&) const = default;
};

/// Idefics3's rule: the longer side becomes `longest_side`, and then both grow to whole tiles. An image that
/// one tile holds, or that is not to be `split`, becomes a single square.
Framing frame_in_tiles(Size image, int longest_side, int tile, bool split);

/// The tiles in row order, and then the whole image.
std::vector<Picture> cut_pictures(Picture image, const Framing& framing);

}  // namespace ingot
