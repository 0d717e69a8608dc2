#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "ingot/token.hpp"

namespace ingot {

/// How a model wants an image sized, and written into a prompt.
struct ImageRules {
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

}  // namespace ingot
