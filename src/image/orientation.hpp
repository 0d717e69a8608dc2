#pragma once

#include <string_view>

#include "plan/picture.hpp"

namespace ingot {

/// How stored pixels become upright ones: they are mirrored, and then perhaps transposed.
struct Orientation {
  bool mirrors_columns = false;
  bool mirrors_rows = false;
  bool transposes = false;
};

/// For a value of the tag that TIFF and EXIF share. An unknown one leaves the image as it is.
Orientation orientation_of(uint32_t tag_value);

/// As in viewers, EXIF data that cannot be read leaves the image as it is.
Orientation read_orientation(std::string_view exif);

Picture make_upright(Picture stored, Orientation orientation);

}  // namespace ingot
