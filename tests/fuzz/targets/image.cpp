// An image file: its header, its EXIF data, the sizes that towers choose for it, and resizing.
#include <algorithm>

#include "fuzz/target.hpp"
#include "image/decode.hpp"
#include "image/resize.hpp"

namespace ingot {
namespace {

constexpr int64_t kMostDecodedPixels = 1 << 16;

void check_size(Size size, TokenGrid grid) {
  const int unit = grid.token_pixels;
  require(size.width > 0 && size.height > 0 && size.width % unit == 0 && size.height % unit == 0,
          "a size is whole tokens");
  require(size.pixels() <= int64_t{grid.most_tokens} * unit * unit, "a size is within the bound on tokens");
}

void check_resizing(Picture picture, Size size) {
  const Picture resized = resize(picture, size);
  require(Size{resized.width, resized.height} == size && std::ssize(resized.pixels) == 3 * size.pixels(),
          "a resized picture has the size asked for");
  const uint8_t level = picture.pixels[0];
  std::ranges::fill(picture.pixels, level);
  const auto is_level = [&](uint8_t value) { return std::abs(value - level) <= 1; };
  require(std::ranges::all_of(resize(std::move(picture), size).pixels, is_level),
          "a flat picture stays flat");
}

void read_image(std::string_view file) {
  Size size;
  if (!accepts([&] { size = measure_image(file); })) return;
  require(size.width > 0 && size.height > 0 && size.pixels() <= kMostImagePixels,
          "a size is within the limit");
  const TokenGrid grid{1 + static_cast<int>(file.size() % 8), 1 + static_cast<int>(file.size() % 37)};
  Size wanted = fill_tokens(size, grid);
  check_size(wanted, grid);
  if (file.size() % 3 == 0) accepts([&] { wanted = round_to_tokens(size, grid, 64, 1024); });
  check_size(wanted, grid);

  Picture picture;
  if (size.pixels() > kMostDecodedPixels || !accepts([&] { picture = decode_image(file); })) return;
  require(Size{picture.width, picture.height} == size && std::ssize(picture.pixels) == 3 * size.pixels(),
          "the header tells the size of the pixels");
  check_resizing(std::move(picture), wanted);
}

}  // namespace
}  // namespace ingot

FUZZ_TARGET(ingot::read_image)
