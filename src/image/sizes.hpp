// The size to which each kind of tower wants an image resized.
#pragma once

#include <cstdint>

namespace ingot {

struct Size {
  int width = 0;
  int height = 0;

  constexpr int64_t pixels() const { return int64_t{width} * height; }
  bool operator==(const Size&) const = default;
};

/// Each rule gives sides that are multiples of `token_pixels`, and at most `most_tokens` such squares.
struct TokenGrid {
  int token_pixels = 0;
  int most_tokens = 0;
};

/// As large as the tokens allow, in about the same proportions.
Size fill_tokens(Size image, TokenGrid grid);

/// As near to the image's own size as the two areas allow. Refuses an image over 200 times as long as wide.
Size round_to_tokens(Size image, TokenGrid grid, int64_t least_pixels, int64_t most_pixels);

/// Shrunk until no side is longer than `longest_side`, or than a square of the tokens, and then rounded up.
Size fit_to_side(Size image, TokenGrid grid, int longest_side);

}  // namespace ingot
