// An image as a tower reads it, and the order in which it reads the patches.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace ingot {

/// Resized so that both sides are multiples of `PatchShape::token_pixels`.
struct Picture {
  int width = 0;
  int height = 0;
  std::vector<uint8_t> pixels;  // [height, width, 3]
};

struct PatchShape {
  int pixels = 0;  // along each side of a patch
  int block = 0;   // patches along each side of the square that becomes one token

  constexpr int token_pixels() const { return pixels * block; }
  constexpr int patches_per_token() const { return block * block; }
  int tokens(const Picture& picture) const {
    return picture.width / token_pixels() * (picture.height / token_pixels());
  }
};

/// The patches of one picture. They go block by block, with the blocks and each block's patches in row order.
struct PatchGrid {
  std::array<int, 2> sides{};  // patches across, and down
  int block = 0;

  constexpr int patches() const { return sides[0] * sides[1]; }
  /// The column and the row of a patch.
  constexpr std::array<int, 2> place(int patch) const {
    const int token = patch / (block * block);
    const int inner = patch % (block * block);
    const int across = sides[0] / block;
    return {token % across * block + inner % block, token / across * block + inner / block};
  }
};

inline PatchGrid grid_of(const Picture& picture, const PatchShape& shape) {
  return {{picture.width / shape.pixels, picture.height / shape.pixels}, shape.block};
}

struct TableTap {
  int row = 0;
  float weight = 0;
};

/// The rows of a position table whose weighted sum belongs to a patch. If `square`, the table is a grid of
/// `side` rows by `side`, stretched over the picture and sampled bilinearly. Otherwise it has `side` rows for
/// the columns and then as many for the rows, and a patch takes one of each.
constexpr std::array<TableTap, 4> position_taps(int side, bool square, const PatchGrid& grid, int patch) {
  const std::array<int, 2> place = grid.place(patch);
  if (!square) return {{{place[0], 1}, {side + place[1], 1}}};
  std::array<TableTap, 4> taps{{{0, 1}, {0, 1}, {0, 1}, {0, 1}}};
  for (int axis = 0; axis < 2; ++axis) {
    const int spans = grid.sides[axis] > 1 ? grid.sides[axis] - 1 : 1;
    const int low = place[axis] * (side - 1) / spans;
    const float part = static_cast<float>(place[axis] * (side - 1) % spans) / static_cast<float>(spans);
    for (int tap = 0; tap < 4; ++tap) {
      const bool high = (tap >> axis & 1) != 0;
      taps[tap].row += (high && low < side - 1 ? low + 1 : low) * (axis == 0 ? 1 : side);
      taps[tap].weight *= high ? part : 1 - part;
    }
  }
  return taps;
}

}  // namespace ingot
