#include "image/orientation.hpp"

#include <algorithm>
#include <cstring>

#include "image/codecs.hpp"

namespace ingot {
namespace {

constexpr uint32_t kOrientationTag = 0x112;
constexpr uint32_t kLongType = 4;
constexpr size_t kEntryBytes = 12;
constexpr int kTile = 32;  // pixels along a side, so that transposing stays in the cache

/// For the tag's values from 1 on.
constexpr std::array<Orientation, 8> kOrientations = {{{false, false, false},
                                                       {true, false, false},
                                                       {true, true, false},
                                                       {false, true, false},
                                                       {false, false, true},
                                                       {false, true, true},
                                                       {true, true, true},
                                                       {true, false, true}}};

}  // namespace

Orientation orientation_of(uint32_t tag_value) {
  return tag_value >= 1 && tag_value <= kOrientations.size() ? kOrientations[tag_value - 1] : Orientation();
}

Orientation read_orientation(std::string_view exif) {
  if (exif.starts_with(kExifMark)) exif.remove_prefix(kExifMark.size());
  const bool big_endian = exif.starts_with("MM");
  if (!big_endian && !exif.starts_with("II")) return {};
  const auto number = [&](size_t at, size_t bytes) {
    return at + bytes <= exif.size() ? read_number(exif.substr(at, bytes), big_endian) : 0;
  };
  const size_t directory = number(4, 4);
  for (size_t entry = 0; entry < number(directory, 2); ++entry) {
    const size_t at = directory + 2 + entry * kEntryBytes;
    if (number(at, 2) != kOrientationTag) continue;
    return orientation_of(number(at + 8, number(at + 2, 2) == kLongType ? 4 : 2));
  }
  return {};
}

Picture make_upright(Picture stored, Orientation orientation) {
  const auto [mirrors_columns, mirrors_rows, transposes] = orientation;
  if (!mirrors_columns && !mirrors_rows && !transposes) return stored;
  const int width = stored.width;
  const int height = stored.height;
  Picture upright{transposes ? height : width, transposes ? width : height,
                  std::vector<uint8_t>(stored.pixels.size())};
  for (int left = 0; left < width; left += transposes ? kTile : width) {
    const int right = transposes ? std::min(left + kTile, width) : width;
    for (int row = 0; row < height; ++row) {
      const size_t y = mirrors_rows ? height - 1 - row : row;
      for (int column = left; column < right; ++column) {
        const size_t x = mirrors_columns ? width - 1 - column : column;
        std::memcpy(&upright.pixels[3 * (transposes ? x * height + y : y * width + x)],
                    &stored.pixels[3 * (static_cast<size_t>(row) * width + column)], 3);
      }
    }
  }
  return upright;
}

}  // namespace ingot
