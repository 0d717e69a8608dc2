// jpeglib.h needs FILE and size_t declared, and jerror.h needs jpeglib.h.
#include <cstdio>
//
#include <jpeglib.h>
//
#include <jerror.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <vector>

#include "base/fail.hpp"
#include "image/codecs.hpp"
#include "image/decode.hpp"

namespace ingot {
namespace {

// Each scan is a pass over the whole image, however few bytes it has. Encoders write about ten.
constexpr int64_t kMostScans = 100;
constexpr int64_t kMostScannedPixels = 25 * kMostImagePixels;

/// Cameras and editors cause these in files whose pixels are whole.
constexpr std::array kHarmless = {JWRN_EXTRANEOUS_DATA, JWRN_JFIF_MAJOR, JWRN_ADOBE_XFORM,
                                  JWRN_NOT_SEQUENTIAL};

class Reader {
 public:
  Reader() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = stop;
    errors_.emit_message = [](j_common_ptr info, int level) {
      if (level < 0 && std::count(kHarmless.begin(), kHarmless.end(), info->err->msg_code) == 0) stop(info);
    };
    progress_.progress_monitor = [](j_common_ptr info) {
      if (of(info).info_.input_scan_number > of(info).most_scans()) stop(info);
    };
  }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() { jpeg_destroy_decompress(&info_); }

  ImageHeader open(std::string_view file) {
    guard([&] {
      jpeg_create_decompress(&info_);
      info_.progress = &progress_;
      jpeg_mem_src(&info_, reinterpret_cast<const unsigned char*>(file.data()), file.size());
      jpeg_set_marker_processor(&info_, JPEG_APP0 + 1, note_exif);
      jpeg_read_header(&info_, TRUE);
    });
    return {{static_cast<int>(info_.image_width), static_cast<int>(info_.image_height)},
            read_orientation(exif_)};
  }

  void read(uint8_t* pixels) {
    const size_t width = info_.image_width;
    const bool inks = info_.num_components == 4;
    std::vector<uint8_t> ink_row(inks ? 4 * width : 0);
    info_.out_color_space = inks ? JCS_CMYK : JCS_RGB;
    guard([&] {
      jpeg_start_decompress(&info_);
      while (info_.output_scanline < info_.output_height) {
        uint8_t* row = pixels + 3 * width * info_.output_scanline;
        JSAMPROW target = inks ? ink_row.data() : row;
        jpeg_read_scanlines(&info_, &target, 1);
        // Adobe stores inks inverted, so each is the light that it lets through.
        for (size_t i = 0; inks && i < 3 * width; ++i) {
          row[i] = static_cast<uint8_t>((target[i / 3 * 4 + i % 3] * target[i / 3 * 4 + 3] + 127) / 255);
        }
      }
    });
  }

 private:
  template <class Info>
  static Reader& of(Info* info) {
    return *static_cast<Reader*>(info->client_data);
  }

  int64_t most_scans() const {
    const int64_t pixels =
        std::clamp<int64_t>(int64_t{info_.image_width} * info_.image_height, 1, kMostImagePixels);
    return std::min(kMostScannedPixels / pixels, kMostScans);
  }

  /// Exceptions may not pass through C.
  [[noreturn]] static void stop(j_common_ptr info) { std::longjmp(of(info).jump_, 1); }

  /// The whole file is in memory, so a segment need not be copied.
  static boolean note_exif(j_decompress_ptr info) {
    const std::string_view rest(reinterpret_cast<const char*>(info->src->next_input_byte),
                                info->src->bytes_in_buffer);
    const size_t length = std::max<size_t>(read_number(rest.substr(0, 2), /*big_endian=*/true), 2);
    if (length <= rest.size() && of(info).exif_.empty() &&
        rest.substr(2, length - 2).starts_with(kExifMark)) {
      of(info).exif_ = rest.substr(2, length - 2);
    }
    info->src->skip_input_data(info, static_cast<long>(length));
    return TRUE;
  }

  /// The library may jump out of `work`, which must hold nothing that has a destructor.
  template <class Work>
  void guard(const Work& work) {
    if (setjmp(jump_) != 0) refuse();
    work();
  }

  [[noreturn]] void refuse() {
    if (info_.input_scan_number > most_scans()) {
      fail(ErrorCode::invalid_argument, "the JPEG image is over the limit of {} scans for its size",
           most_scans());
    }
    std::array<char, JMSG_LENGTH_MAX> cause{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info_), cause.data());
    if (errors_.msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
    if (errors_.msg_code == JERR_BAD_PRECISION || errors_.msg_code == JERR_SOF_UNSUPPORTED) {
      fail(ErrorCode::unsupported, "this kind of JPEG image is not supported: {}", cause.data());
    }
    if (errors_.msg_code == JERR_IMAGE_TOO_BIG) {
      fail(ErrorCode::invalid_argument, "the JPEG image is over the limit of {} pixels on a side",
           JPEG_MAX_DIMENSION);
    }
    fail_as_damaged("JPEG", cause.data());
  }

  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf jump_{};
  std::string_view exif_;
};

}  // namespace

ImageHeader read_jpeg_header(std::string_view file) {
  return Reader().open(file);
}

void decode_jpeg(std::string_view file, uint8_t* pixels) {
  Reader reader;
  reader.open(file);
  reader.read(pixels);
}

}  // namespace ingot
