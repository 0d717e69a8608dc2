#include "image/decode.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "image/codecs.hpp"
#include "image/orientation.hpp"

namespace ingot {
namespace {

using namespace std::string_view_literals;

struct Format {
  std::string_view name;
  size_t offset = 0;  // of the mark
  std::string_view mark;
  ImageHeader (*read_header)(std::string_view) = nullptr;  // null if the format is known only to be named
  void (*decode)(std::string_view, uint8_t*) = nullptr;
};

constexpr std::array kFormats = {
    Format{"JPEG", 0, "\xFF\xD8\xFF", read_jpeg_header, decode_jpeg},
    Format{"PNG", 0, "\x89PNG\r\n\x1A\n", read_png_header, decode_png},
    Format{"WebP", 8, "WEBP", read_webp_header, decode_webp},
    Format{"GIF", 0, "GIF8", read_gif_header, decode_gif},
    Format{"BMP", 0, "BM", read_bmp_header, decode_bmp},
    Format{"TIFF", 0, "II*\0"sv, read_tiff_header, decode_tiff},
    Format{"TIFF", 0, "MM\0*"sv, read_tiff_header, decode_tiff},
    Format{"TIFF", 0, "II+\0"sv, read_tiff_header, decode_tiff},  // BigTIFF
    Format{"TIFF", 0, "MM\0+"sv, read_tiff_header, decode_tiff},
    Format{"AVIF", 4, "ftypavi"},
    Format{"HEIC", 4, "ftyphe"},
    Format{"HEIF", 4, "ftypmif1"},
    Format{"JPEG XL", 0, "\xFF\x0A"},
    Format{"JPEG XL", 4, "JXL "},
    Format{"JPEG 2000", 4, "jP  "},
    Format{"PDF", 0, "%PDF"},
    Format{"SVG", 0, "<svg"},
    Format{"SVG or other XML", 0, "<?xml"},
};

const Format& format_of(std::string_view bytes) {
  if (bytes.empty()) fail(ErrorCode::invalid_argument, "the image is empty");
  for (const Format& format : kFormats) {
    if (!bytes.substr(std::min(format.offset, bytes.size())).starts_with(format.mark)) continue;
    if (format.decode != nullptr) return format;
    fail(ErrorCode::unsupported,
         "the image is in {} format, but only JPEG, PNG, WebP, GIF, BMP and TIFF are supported", format.name);
  }
  fail(ErrorCode::invalid_argument, "the image is not a JPEG, PNG, WebP, GIF, BMP or TIFF file");
}

ImageHeader read_header(std::string_view bytes) {
  if (std::ssize(bytes) > kMostImageBytes) {
    fail(ErrorCode::invalid_argument, "the image's file is over the limit of {}",
         format_bytes(kMostImageBytes));
  }
  const Format& format = format_of(bytes);
  const ImageHeader header = format.read_header(bytes);
  const auto [width, height] = header.size;
  if (width <= 0 || height <= 0) fail_as_damaged(format.name, "its size is impossible");
  if (header.size.pixels() > kMostImagePixels || std::max(width, height) > kMostImageSide) {
    fail(ErrorCode::invalid_argument, "the image is {}x{}, but the limit is {} pixels, and {} on a side",
         width, height, kMostImagePixels, kMostImageSide);
  }
  return header;
}

}  // namespace

void fail_as_damaged(std::string_view format, std::string_view cause) {
  fail(ErrorCode::invalid_argument, "the {} image is truncated or corrupt: {}", format, cause);
}

uint32_t read_number(std::string_view bytes, bool big_endian) {
  uint32_t number = 0;
  for (size_t i = 0; i < bytes.size(); ++i) {
    number = number << 8 | static_cast<uint8_t>(bytes[big_endian ? i : bytes.size() - 1 - i]);
  }
  return number;
}

Size measure_image(std::string_view bytes) {
  const auto [size, orientation] = read_header(bytes);
  return orientation.transposes ? Size{size.height, size.width} : size;
}

Picture decode_image(std::string_view bytes) {
  const auto [size, orientation] = read_header(bytes);
  Picture stored{size.width, size.height, std::vector<uint8_t>(3 * size.pixels())};
  format_of(bytes).decode(bytes, stored.pixels.data());
  return make_upright(std::move(stored), orientation);
}

}  // namespace ingot
