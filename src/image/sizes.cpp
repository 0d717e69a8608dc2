// Each step is that of transformers' processors, in doubles: a last bit can decide a row of tokens.
#include "image/sizes.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"

namespace ingot {
namespace {

constexpr int kMostAspectRatio = 200;

/// Rounding can leave too many tokens, which the longer side then gives up.
Size within(double across, double down, TokenGrid grid) {
  double& longer = across > down ? across : down;
  double& shorter = across > down ? down : across;
  shorter = std::clamp<double>(shorter, 1, grid.most_tokens);
  longer = std::clamp(longer, 1.0, std::floor(grid.most_tokens / shorter));
  return {static_cast<int>(across) * grid.token_pixels, static_cast<int>(down) * grid.token_pixels};
}

}  // namespace

Size fill_tokens(Size image, TokenGrid grid) {
  const double unit = grid.token_pixels;
  const double factor = std::sqrt(grid.most_tokens * unit * unit / static_cast<double>(image.pixels()));
  const double across = std::floor(factor * image.width / unit);
  const double down = std::floor(factor * image.height / unit);
  if (down == 0) return within(std::floor(static_cast<double>(image.width) / image.height), 1, grid);
  if (across == 0) return within(1, std::floor(static_cast<double>(image.height) / image.width), grid);
  return within(across, down, grid);
}

Size round_to_tokens(Size image, TokenGrid grid, int64_t least_pixels, int64_t most_pixels) {
  if (std::max(image.width, image.height) > int64_t{kMostAspectRatio} * std::min(image.width, image.height)) {
    fail(ErrorCode::invalid_argument,
         "the image is {}x{}, but this model takes no side over {} times the other", image.width,
         image.height, kMostAspectRatio);
  }
  const double unit = grid.token_pixels;
  const double most = std::min(static_cast<double>(most_pixels), grid.most_tokens * unit * unit);
  const double least = std::min(static_cast<double>(least_pixels), most);
  const auto area = static_cast<double>(image.pixels());
  const double across = std::nearbyint(image.width / unit);  // Ties go to even.
  const double down = std::nearbyint(image.height / unit);
  if (across * down * unit * unit > most) {
    const double shrink = std::sqrt(area / most);
    return within(std::floor(image.width / shrink / unit), std::floor(image.height / shrink / unit), grid);
  }
  if (across * down * unit * unit < least) {
    const double growth = std::sqrt(least / area);
    return within(std::ceil(image.width * growth / unit), std::ceil(image.height * growth / unit), grid);
  }
  return within(across, down, grid);
}

Size fit_to_side(Size image, TokenGrid grid, int longest_side) {
  const double unit = grid.token_pixels;
  const double most = std::min<double>(longest_side, std::floor(std::sqrt(grid.most_tokens)) * unit);
  const double shrink = std::max({image.width / most, image.height / most, 1.0});
  return within(std::ceil(std::floor(image.width / shrink) / unit),
                std::ceil(std::floor(image.height / shrink) / unit), grid);
}

}  // namespace ingot
