// A BMP file is rows of raw pixels. No library that both Debian and Homebrew carry suits it. Leptonica, libgd
// and TurboJPEG refuse the bit fields of screenshots and of all files with alpha. SDL brings a window system
// along. gdk-pixbuf keeps its reader in a module that it looks up at run time, which no wheel would hold, and
// like SDL it rounds colours of 16 bits otherwise than Pillow.
#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <cstdlib>

#include "base/fail.hpp"
#include "image/codecs.hpp"

namespace ingot {
namespace {

constexpr size_t kFileHeaderBytes = 14;
constexpr size_t kOs2HeaderBytes = 12;
constexpr size_t kPlainHeaderBytes = 40;
constexpr size_t kAlphaHeaderBytes = 56;  // the shortest that has a mask for alpha

enum class BmpCoding : uint32_t { plain, runs_of_bytes, runs_of_nibbles, bit_fields };

class BmpReader {
 public:
  explicit BmpReader(std::string_view file) : file_(file), header_bytes_(number(kFileHeaderBytes, 4)) {
    if (header_bytes_ == kOs2HeaderBytes) {
      size_ = {static_cast<int>(number(18, 2)), static_cast<int>(number(20, 2))};
      bits_ = number(24, 2);
      return;
    }
    if (header_bytes_ < kPlainHeaderBytes) fail_as_damaged("BMP", "its header has an unknown size");
    const auto height = static_cast<int32_t>(number(22, 4));
    size_ = {static_cast<int32_t>(number(18, 4)), std::abs(std::max(height, -INT_MAX))};
    top_first_ = height < 0;
    bits_ = number(28, 2);
    coding_ = static_cast<BmpCoding>(number(30, 4));
    colours_ = number(46, 4);
  }

  Size size() const { return size_; }

  void read(uint8_t* pixels) {
    using enum BmpCoding;
    pixels_ = pixels;
    const bool is_indexed = bits_ == 1 || bits_ == 2 || bits_ == 4 || bits_ == 8;
    const bool is_direct = bits_ == 16 || bits_ == 24 || bits_ == 32;
    if (is_indexed) read_palette();
    if (is_indexed && coding_ == plain) return read_indices();
    if (is_direct && (coding_ == plain || coding_ == bit_fields)) return read_colours();
    if ((bits_ == 8 && coding_ == runs_of_bytes) || (bits_ == 4 && coding_ == runs_of_nibbles))
      return read_runs();
    fail(ErrorCode::unsupported, "this kind of BMP image is not supported: compression {} at {} bits a pixel",
         static_cast<uint32_t>(coding_), bits_);
  }

 private:
  std::string_view bytes(size_t at, size_t count) const {
    if (at > file_.size() || count > file_.size() - at) fail_as_damaged("BMP", "the file ends early");
    return file_.substr(at, count);
  }
  uint32_t number(size_t at, size_t count) const {
    return read_number(bytes(at, count), /*big_endian=*/false);
  }
  size_t data_start() const { return number(10, 4); }

  /// Rows are padded to four bytes, though the last need not be.
  std::string_view stored_row(size_t row) const {
    const size_t row_bits = size_t{bits_} * size_.width;
    return bytes(data_start() + row * ((row_bits + 31) / 32 * 4), (row_bits + 7) / 8);
  }
  uint8_t* pixel(size_t row, size_t column) const {
    return pixels_ + 3 * ((top_first_ ? row : size_.height - 1 - row) * size_.width + column);
  }

  /// An index past its end is black.
  void read_palette() {
    const size_t entry_bytes = header_bytes_ == kOs2HeaderBytes ? 3 : 4;
    const size_t count = colours_ != 0 ? std::min<size_t>(colours_, 1U << bits_) : 1U << bits_;
    for (size_t i = 0; i < count; ++i) {
      const std::string_view entry = bytes(kFileHeaderBytes + header_bytes_ + i * entry_bytes, 3);
      std::reverse_copy(entry.begin(), entry.end(), palette_[i].begin());
    }
  }

  /// Paints a pixel with the nth of the indices that are packed in `data`.
  void paint(size_t row, size_t column, std::string_view data, size_t n) const {
    const uint32_t byte = static_cast<uint8_t>(data[n * bits_ / 8]);
    const uint32_t index = byte >> (8 - bits_ - n * bits_ % 8) & ((1U << bits_) - 1);
    std::ranges::copy(palette_[index], pixel(row, column));
  }

  void read_indices() const {
    for (int row = 0; row < size_.height; ++row) {
      const std::string_view data = stored_row(row);
      for (int column = 0; column < size_.width; ++column) paint(row, column, data, column);
    }
  }

  /// Of red, green, blue and alpha.
  std::array<uint32_t, 4> read_masks() const {
    if (coding_ == BmpCoding::plain && bits_ == 16) return {0x7C00, 0x3E0, 0x1F, 0};
    if (coding_ == BmpCoding::plain) return {0xFF0000, 0xFF00, 0xFF, 0};
    return {number(54, 4), number(58, 4), number(62, 4),
            header_bytes_ >= kAlphaHeaderBytes ? number(66, 4) : 0};
  }

  void read_colours() const {
    const std::array<uint32_t, 4> masks = read_masks();
    const size_t pixel_bytes = bits_ / 8;
    const auto level = [](uint32_t stored, uint32_t mask) -> uint32_t {
      if (mask == 0) return 0;
      const int shift = std::countr_zero(mask);
      const uint32_t field = (stored & mask) >> shift;
      return mask >> shift == 255 ? field : uint64_t{field} * 255 / (mask >> shift);
    };
    for (int row = 0; row < size_.height; ++row) {
      const std::string_view data = stored_row(row);
      uint8_t* out = pixel(row, 0);
      for (size_t at = 0; at < data.size(); at += pixel_bytes) {
        const uint32_t stored = read_number(data.substr(at, pixel_bytes), /*big_endian=*/false);
        const uint32_t opacity = masks[3] != 0 ? level(stored, masks[3]) : 255;
        for (int channel = 0; channel < 3; ++channel)
          *out++ = on_white(level(stored, masks[channel]), opacity);
      }
    }
  }

  /// Each pair of bytes is a count and the indices to repeat, or else a zero and a command. Pixels that the
  /// commands pass over have the first colour.
  void read_runs() const {
    enum Command : uint8_t { end_row, end_image, move };  // Any other is a count of indices that follow.
    for (int64_t i = 0; i < size_.pixels(); ++i) std::ranges::copy(palette_[0], pixels_ + 3 * i);
    const size_t width = size_.width;
    size_t column = 0;
    for (size_t at = data_start(), row = 0; row < static_cast<size_t>(size_.height);) {
      const size_t repeats = number(at, 1);
      const size_t command = number(at + 1, 1);
      at += 2;
      if (repeats > 0) {
        const std::string_view data = bytes(at - 1, 1);
        for (size_t n = 0; n < repeats && column < width; ++n) paint(row, column++, data, n % (8 / bits_));
      } else if (command == end_row) {
        column = 0;
        ++row;
      } else if (command == end_image) {
        return;
      } else if (command == move) {
        column += number(at, 1);
        row += number(at + 1, 1);
        at += 2;
      } else {
        const std::string_view data = bytes(at, (command * bits_ + 15) / 16 * 2);
        for (size_t n = 0; n < command && column < width; ++n) paint(row, column++, data, n);
        at += data.size();
      }
    }
  }

  std::string_view file_;
  size_t header_bytes_;
  Size size_;
  bool top_first_ = false;
  uint32_t bits_ = 0;  // of a pixel
  BmpCoding coding_ = BmpCoding::plain;
  uint32_t colours_ = 0;  // in the palette; 0 for as many as the bits can name
  std::array<std::array<uint8_t, 3>, 256> palette_{};
  uint8_t* pixels_ = nullptr;
};

}  // namespace

ImageHeader read_bmp_header(std::string_view file) {
  return {BmpReader(file).size()};
}

void decode_bmp(std::string_view file, uint8_t* pixels) {
  BmpReader(file).read(pixels);
}

}  // namespace ingot
