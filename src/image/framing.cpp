#include "image/framing.hpp"

#include <algorithm>

#include "image/resize.hpp"

namespace ingot {
namespace {

/// The shorter side of `shape` once its longer side is `longer`, in doubles as transformers has it.
int shorter_side(Size shape, int longer) {
  const double ratio = static_cast<double>(shape.width) / shape.height;
  return static_cast<int>(shape.width >= shape.height ? longer / ratio : longer * ratio);
}

Size lying_as(Size shape, int longer, int shorter) {
  return shape.width >= shape.height ? Size{longer, shorter} : Size{shorter, longer};
}

Picture crop(const Picture& source, int left, int top, Size size) {
  Picture part{size.width, size.height, std::vector<uint8_t>(3 * size.pixels())};
  for (int64_t row = 0; row < size.height; ++row) {
    std::copy_n(&source.pixels[3 * ((top + row) * source.width + left)], 3 * size.width,
                &part.pixels[3 * row * size.width]);
  }
  return part;
}

}  // namespace

Size Framing::picture_size() const {
  const Size whole = tile > 0 ? Size{tile, tile} : size;
  return {whole.width / unit * unit, whole.height / unit * unit};
}

Framing frame_in_tiles(Size image, int longest_side, int tile, bool split) {
  const int shorter = shorter_side(image, longest_side);
  const Size first = lying_as(image, longest_side, std::max(shorter + shorter % 2, 1));
  const auto in_tiles = [tile](int side) { return (std::max(side, 1) + tile - 1) / tile * tile; };
  const int longer = in_tiles(std::max(first.width, first.height));
  if (!split || longer == tile) return {.size = Size{tile, tile}, .first = first};
  return {
      .size = lying_as(first, longer, in_tiles(shorter_side(first, longer))), .first = first, .tile = tile};
}

std::vector<Picture> cut_pictures(Picture image, const Framing& framing) {
  if (framing.first) image = resize(std::move(image), *framing.first, framing.filter);
  image = resize(std::move(image), framing.size, framing.filter);
  const int tile = framing.tile;
  const Size kept = framing.picture_size();
  std::vector<Picture> pictures;
  for (int row = 0; row < framing.tiles().height; ++row) {
    for (int column = 0; column < framing.tiles().width; ++column)
      pictures.push_back(crop(image, column * tile, row * tile, kept));
  }
  if (tile > 0) image = resize(std::move(image), {tile, tile}, framing.filter);
  pictures.push_back(Size{image.width, image.height} == kept ? std::move(image) : crop(image, 0, 0, kept));
  return pictures;
}

}  // namespace ingot
