#include <gif_lib.h>

#include <algorithm>
#include <array>
#include <new>
#include <vector>

#include "image/codecs.hpp"

namespace ingot {
namespace {

/// The first row and the step of each pass.
constexpr std::array<std::pair<int, int>, 4> kInterlacedPasses = {{{0, 8}, {4, 8}, {2, 4}, {1, 2}}};

class GifReader {
 public:
  explicit GifReader(std::string_view file) : rest_(file) {
    int error = 0;
    gif_ = DGifOpen(this, take, &error);
    if (gif_ == nullptr) refuse(error);
  }
  GifReader(const GifReader&) = delete;
  GifReader& operator=(const GifReader&) = delete;
  ~GifReader() { DGifCloseFile(gif_, nullptr); }

  /// Reads up to the pixels of the first frame. As in viewers, the canvas grows to hold that frame.
  Size find_frame() {
    for (GifRecordType record = next_record(); record != IMAGE_DESC_RECORD_TYPE; record = next_record()) {
      if (record != EXTENSION_RECORD_TYPE) fail_as_damaged("GIF", "it has no frame");
      read_extension();
    }
    check(DGifGetImageDesc(gif_));
    const GifImageDesc& frame = gif_->Image;
    if (frame.Width <= 0 || frame.Height <= 0) fail_as_damaged("GIF", "its first frame is empty");
    return {std::max(gif_->SWidth, frame.Left + frame.Width),
            std::max(gif_->SHeight, frame.Top + frame.Height)};
  }

  void read(uint8_t* pixels) {
    const Size canvas = find_frame();
    const GifImageDesc& frame = gif_->Image;
    const std::array<GifColorType, 256> colours = palette();
    std::fill_n(pixels, 3 * canvas.pixels(), 255);  // Around a small frame, the canvas is transparent.
    std::vector<GifPixelType> indices(frame.Width);
    const auto read_pass = [&](int first, int step) {
      for (int row = first; row < frame.Height; row += step) {
        check(DGifGetLine(gif_, indices.data(), frame.Width));
        uint8_t* out = pixels + 3 * (int64_t{frame.Top + row} * canvas.width + frame.Left);
        for (const GifPixelType index : indices) {
          *out++ = colours[index].Red;
          *out++ = colours[index].Green;
          *out++ = colours[index].Blue;
        }
      }
    };
    if (!frame.Interlace) return read_pass(0, 1);
    for (const auto& [first, step] : kInterlacedPasses) read_pass(first, step);
  }

 private:
  static int take(GifFileType* gif, GifByteType* out, int count) {
    std::string_view& rest = static_cast<GifReader*>(gif->UserData)->rest_;
    const size_t copied = rest.copy(reinterpret_cast<char*>(out), count);
    rest.remove_prefix(copied);
    return static_cast<int>(copied);
  }

  [[noreturn]] static void refuse(int error) {
    if (error == D_GIF_ERR_NOT_ENOUGH_MEM) throw std::bad_alloc();
    const char* cause = error == D_GIF_ERR_READ_FAILED ? "the file ends early" : GifErrorString(error);
    fail_as_damaged("GIF", cause != nullptr ? cause : "it cannot be read");
  }

  void check(int status) const {
    if (status == GIF_ERROR) refuse(gif_->Error);
  }

  GifRecordType next_record() {
    GifRecordType record = UNDEFINED_RECORD_TYPE;
    check(DGifGetRecordType(gif_, &record));
    return record;
  }

  void read_extension() {
    int kind = 0;
    GifByteType* block = nullptr;  // its length, and then its bytes
    check(DGifGetExtension(gif_, &kind, &block));
    GraphicsControlBlock control{};
    if (kind == GRAPHICS_EXT_FUNC_CODE && block != nullptr &&
        DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK) {
      transparent_ = control.TransparentColor;
    }
    while (block != nullptr) check(DGifGetExtensionNext(gif_, &block));
  }

  /// An index past the file's table is black.
  std::array<GifColorType, 256> palette() const {
    const ColorMapObject* table = gif_->Image.ColorMap != nullptr ? gif_->Image.ColorMap : gif_->SColorMap;
    if (table == nullptr) fail_as_damaged("GIF", "it has no colour table");
    std::array<GifColorType, 256> colours{};
    std::copy_n(table->Colors, table->ColorCount, colours.begin());
    if (transparent_ != NO_TRANSPARENT_COLOR) colours[transparent_] = {255, 255, 255};
    return colours;
  }

  std::string_view rest_;
  GifFileType* gif_ = nullptr;
  int transparent_ = NO_TRANSPARENT_COLOR;  // an index
};

}  // namespace

ImageHeader read_gif_header(std::string_view file) {
  return {GifReader(file).find_frame()};
}

/// Of an animation, the first frame.
void decode_gif(std::string_view file, uint8_t* pixels) {
  GifReader(file).read(pixels);
}

}  // namespace ingot
