#include <png.h>

#include <algorithm>
#include <array>
#include <climits>
#include <new>

#include "image/codecs.hpp"

namespace ingot {
namespace {

constexpr size_t kSignatureBytes = 8;
constexpr size_t kFrameBytes = 12;  // of a chunk: its length, type and checksum
/// Four times the widest row. The library would inflate any amount of data that follows the last one.
constexpr size_t kMostRowBytes = 2 << 20;

class PngReader {
 public:
  explicit PngReader(std::string_view file)
      : rest_(file),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, stop, [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  void read(uint8_t* pixels) {
    if (info_ == nullptr) throw std::bad_alloc();
    if (setjmp(png_jmpbuf(png_)) != 0) fail_as_damaged("PNG", cause_.data());
    read_rows(pixels);
  }

 private:
  static void stop(png_structp png, png_const_charp cause) {
    auto& kept = static_cast<PngReader*>(png_get_error_ptr(png))->cause_;
    std::string_view(cause).copy(kept.data(), kept.size() - 1);
    png_longjmp(png, 1);
  }

  static void take(png_structp png, png_bytep out, size_t count) {
    PngReader& reader = *static_cast<PngReader*>(png_get_io_ptr(png));
    if (count > reader.rest_.size()) png_error(png, "the file ends early");
    if (count > reader.allowed_bytes_) png_error(png, "a row takes over 2 MiB of the file");
    reader.allowed_bytes_ -= count;
    reader.rest_.remove_prefix(reader.rest_.copy(reinterpret_cast<char*>(out), count));
  }

  /// The library may jump out of this, so it holds nothing that has a destructor.
  void read_rows(uint8_t* pixels) {
    png_set_read_fn(png_, this, take);
    // Text and profiles are not even inflated.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_read_info(png_, info_);
    png_set_expand(png_);
    png_set_strip_16(png_);
    const png_color_16 white{.red = 255, .green = 255, .blue = 255, .gray = 255};
    png_set_background_fixed(png_, &white, PNG_BACKGROUND_GAMMA_SCREEN, /*need_expand=*/0, PNG_FP_1);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    const size_t row_bytes = size_t{3} * png_get_image_width(png_, info_);
    if (png_get_rowbytes(png_, info_) != row_bytes) png_error(png_, "its pixels do not become RGB");
    for (int pass = 0; pass < passes; ++pass) {
      for (size_t row = 0; row < png_get_image_height(png_, info_); ++row) {
        allowed_bytes_ = kMostRowBytes;
        png_read_row(png_, pixels + row * row_bytes, nullptr);
      }
    }
  }

  std::string_view rest_;
  size_t allowed_bytes_ = SIZE_MAX;
  std::array<char, 256> cause_{};
  png_structp png_;
  png_infop info_;
};

}  // namespace

/// The chunks are walked here because EXIF data may follow the pixels, which the library would decode first.
ImageHeader read_png_header(std::string_view file) {
  const auto number = [&](size_t at) { return read_number(file.substr(at, 4), /*big_endian=*/true); };
  const auto side = [&](size_t at) { return static_cast<int>(std::min<uint32_t>(number(at), INT_MAX)); };
  file.remove_prefix(kSignatureBytes);
  if (file.size() < 16 || file.substr(4, 4) != "IHDR") fail_as_damaged("PNG", "it has no header");
  ImageHeader header{{side(8), side(12)}};
  while (file.size() >= kFrameBytes && number(0) <= file.size() - kFrameBytes &&
         file.substr(4, 4) != "IEND") {
    if (file.substr(4, 4) == "eXIf") header.orientation = read_orientation(file.substr(8, number(0)));
    file.remove_prefix(kFrameBytes + number(0));
  }
  return header;
}

void decode_png(std::string_view file, uint8_t* pixels) {
  PngReader(file).read(pixels);
}

}  // namespace ingot
