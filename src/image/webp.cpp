#include <webp/decode.h>
#include <webp/demux.h>

#include <algorithm>
#include <memory>

#include "image/codecs.hpp"

namespace ingot {
namespace {

using Container = std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)>;

/// What its iterators point to lies in `file`.
Container open(std::string_view file) {
  const WebPData data{reinterpret_cast<const uint8_t*>(file.data()), file.size()};
  Container container(WebPDemux(&data), WebPDemuxDelete);
  if (!container) fail_as_damaged("WebP", "its chunks cannot be read");
  return container;
}

Size canvas_of(const Container& container) {
  return {static_cast<int>(WebPDemuxGetI(container.get(), WEBP_FF_CANVAS_WIDTH)),
          static_cast<int>(WebPDemuxGetI(container.get(), WEBP_FF_CANVAS_HEIGHT))};
}

/// Writes RGB rows that are `stride` bytes apart.
bool decode_on_white(const WebPData& frame, uint8_t* out, int64_t stride) {
  int width = 0;
  int height = 0;
  const std::unique_ptr<uint8_t, void (*)(void*)> rgba(
      WebPDecodeRGBA(frame.bytes, frame.size, &width, &height), WebPFree);
  if (!rgba) return false;
  const uint8_t* pixel = rgba.get();
  for (int y = 0; y < height; ++y, out += stride) {
    for (int x = 0; x < width; ++x, pixel += 4) {
      for (int c = 0; c < 3; ++c) out[3 * x + c] = on_white(pixel[c], pixel[3]);
    }
  }
  return true;
}

}  // namespace

ImageHeader read_webp_header(std::string_view file) {
  const Container container = open(file);
  ImageHeader header{canvas_of(container)};
  WebPChunkIterator exif{};
  if (WebPDemuxGetChunk(container.get(), "EXIF", 1, &exif) != 0) {
    header.orientation = read_orientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
  }
  WebPDemuxReleaseChunkIterator(&exif);
  return header;
}

/// Of an animation, the first frame. The container has checked that it lies within the canvas.
void decode_webp(std::string_view file, uint8_t* pixels) {
  const Container container = open(file);
  const Size canvas = canvas_of(container);
  WebPIterator frame{};
  bool decoded = WebPDemuxGetFrame(container.get(), 1, &frame) != 0;
  const int64_t offset = 3 * (int64_t{frame.y_offset} * canvas.width + frame.x_offset);
  std::fill_n(pixels, 3 * canvas.pixels(), 255);  // Around a small frame, the canvas is transparent.
  if (decoded && frame.has_alpha != 0) {
    decoded = decode_on_white(frame.fragment, pixels + offset, int64_t{3} * canvas.width);
  } else if (decoded) {
    decoded = WebPDecodeRGBInto(frame.fragment.bytes, frame.fragment.size, pixels + offset,
                                3 * canvas.pixels() - offset, 3 * canvas.width) != nullptr;
  }
  WebPDemuxReleaseIterator(&frame);
  if (!decoded) fail_as_damaged("WebP", "its pixels cannot be decoded");
}

}  // namespace ingot
