// The file formats.
#pragma once

#include <cstdint>
#include <string_view>

#include "image/orientation.hpp"
#include "image/sizes.hpp"

namespace ingot {

struct ImageHeader {
  Size size;  // as stored
  Orientation orientation;
};

/// Each `decode_` takes a file whose header has been read and found within the limits, and writes [height,
/// width, 3] bytes over zeros.
ImageHeader read_bmp_header(std::string_view file);
void decode_bmp(std::string_view file, uint8_t* pixels);
ImageHeader read_gif_header(std::string_view file);
void decode_gif(std::string_view file, uint8_t* pixels);
ImageHeader read_jpeg_header(std::string_view file);
void decode_jpeg(std::string_view file, uint8_t* pixels);
ImageHeader read_png_header(std::string_view file);
void decode_png(std::string_view file, uint8_t* pixels);
ImageHeader read_tiff_header(std::string_view file);
void decode_tiff(std::string_view file, uint8_t* pixels);
ImageHeader read_webp_header(std::string_view file);
void decode_webp(std::string_view file, uint8_t* pixels);

[[noreturn]] void fail_as_damaged(std::string_view format, std::string_view cause);

/// An unsigned number of up to four bytes.
uint32_t read_number(std::string_view bytes, bool big_endian);

/// What a level shows on white. Both numbers are bytes.
constexpr uint8_t on_white(uint32_t level, uint32_t opacity) {
  return 255 - ((255 - level) * opacity + 127) / 255;
}

inline constexpr std::string_view kExifMark("Exif\0\0", 6);

}  // namespace ingot
