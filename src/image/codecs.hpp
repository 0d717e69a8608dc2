// The file formats, each through its own library.
#pragma once

#include <cstdint>
#include <string_view>

#include "image/sizes.hpp"

namespace ingot {

struct ImageHeader {
  Size size;              // as stored
  std::string_view exif;  // within the file; empty if there is none
};

/// Each `decode_` takes a file whose header has been read and found within the limits, and writes [height,
/// width, 3] bytes over zeros.
ImageHeader read_jpeg_header(std::string_view file);
void decode_jpeg(std::string_view file, uint8_t* pixels);
ImageHeader read_png_header(std::string_view file);
void decode_png(std::string_view file, uint8_t* pixels);
ImageHeader read_webp_header(std::string_view file);
void decode_webp(std::string_view file, uint8_t* pixels);

[[noreturn]] void fail_as_damaged(std::string_view format, std::string_view cause);

/// An unsigned number of up to four bytes.
uint32_t read_number(std::string_view bytes, bool big_endian);

inline constexpr std::string_view kExifMark("Exif\0\0", 6);

}  // namespace ingot
