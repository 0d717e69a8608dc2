#include <tiffio.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdio>
#include <memory>
#include <new>
#include <vector>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "image/codecs.hpp"

namespace ingot {
namespace {

// Tiles may overhang an image and pixels may have thousands of samples, so a small image can unpack to any
// size.
constexpr int64_t kMostBytesPerPixel = 16;
constexpr int64_t kSpareBytes = 64 << 20;

/// How the colours that the library gives stand to their alpha.
enum class TiffAlpha : uint8_t { none, straight, multiplied };

class TiffReader {
 public:
  /// The library may allocate `most_bytes` at a time.
  TiffReader(std::string_view file, int64_t most_bytes) : file_(file), most_bytes_(most_bytes) {
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                               TIFFOpenOptionsFree);
    if (!options) throw std::bad_alloc();
    TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), most_bytes);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), note_error, this);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), note_warning, this);
    tiff_.reset(TIFFClientOpenExt(
        "image", "r", this, take, take, seek, [](thandle_t) { return 0; },
        [](thandle_t handle) -> toff_t { return of(handle).file_.size(); }, nullptr, nullptr, options.get()));
    if (!tiff_) refuse();
    cause_ = {};  // It has read past any tag that it complained of.
  }
  TiffReader(const TiffReader&) = delete;
  TiffReader& operator=(const TiffReader&) = delete;

  ImageHeader header() const {
    const auto side = [&](ttag_t tag) {
      return static_cast<int>(std::min<uint32_t>(field<uint32_t>(tag), INT_MAX));
    };
    return {{side(TIFFTAG_IMAGEWIDTH), side(TIFFTAG_IMAGELENGTH)},
            orientation_of(field<uint16_t>(TIFFTAG_ORIENTATION))};
  }

  void read(uint8_t* pixels) {
    check_unpacked_size();
    if (const auto scheme = field<uint16_t>(TIFFTAG_COMPRESSION); TIFFIsCODECConfigured(scheme) == 0)
      refuse_kind(fmt::format("compression {}", scheme));
    TIFFRGBAImage image{};
    std::array<char, 1024> obstacle{};
    if (TIFFRGBAImageBegin(&image, tiff_.get(), /*stop_on_error=*/1, obstacle.data()) == 0)
      refuse_kind(printable(obstacle.data()));
    const std::unique_ptr<TIFFRGBAImage, void (*)(TIFFRGBAImage*)> begun(&image, TIFFRGBAImageEnd);
    const TiffAlpha alpha = alpha_of(image);
    image.req_orientation = image.orientation;  // The library would mirror, but never transpose.
    std::vector<uint32_t> raster(size_t{image.width} * image.height);
    if (TIFFRGBAImageGet(&image, raster.data(), image.width, image.height) == 0 || cause_[0] != 0) refuse();
    for (const uint32_t pixel : raster) {
      const uint32_t opacity = alpha == TiffAlpha::none ? 255 : TIFFGetA(pixel);
      for (const uint32_t level : {TIFFGetR(pixel), TIFFGetG(pixel), TIFFGetB(pixel)}) {
        *pixels++ =
            alpha == TiffAlpha::straight ? on_white(level, opacity) : std::min(level + 255 - opacity, 255U);
      }
    }
  }

 private:
  static TiffReader& of(void* handle) { return *static_cast<TiffReader*>(handle); }

  static tmsize_t take(thandle_t handle, void* out, tmsize_t count) {
    TiffReader& reader = of(handle);
    if (reader.at_ > reader.file_.size()) return 0;
    const size_t copied = reader.file_.copy(static_cast<char*>(out), count, reader.at_);
    reader.at_ += copied;
    return static_cast<tmsize_t>(copied);
  }

  static toff_t seek(thandle_t handle, toff_t offset, int origin) {
    TiffReader& reader = of(handle);
    reader.at_ = offset + (origin == SEEK_CUR ? reader.at_ : origin == SEEK_END ? reader.file_.size() : 0);
    return reader.at_;
  }

  /// Keeps the first, and keeps the library from printing it.
  [[gnu::format(printf, 4, 0)]] static int note_error(TIFF* /*tiff*/, void* handle, const char* /*module*/,
                                                      const char* format, va_list arguments) {
    auto& cause = of(handle).cause_;
    if (cause[0] == 0) std::vsnprintf(cause.data(), cause.size(), format, arguments);
    return 1;
  }

  /// The JPEG and fax decoders only warn of missing pixels.
  [[gnu::format(printf, 4, 0)]] static int note_warning(TIFF* tiff, void* handle, const char* module,
                                                        const char* format, va_list arguments) {
    const std::string_view source = module != nullptr ? module : "";
    const bool is_damage = source == "JPEGLib" || source.starts_with("Fax");
    return is_damage ? note_error(tiff, handle, module, format, arguments) : 1;
  }

  [[noreturn]] void refuse() const {
    fail_as_damaged("TIFF", cause_[0] != 0 ? printable(cause_.data()) : "it cannot be read");
  }

  [[noreturn]] static void refuse_kind(std::string_view what) {
    fail(ErrorCode::unsupported, "this kind of TIFF image is not supported: {}", what);
  }

  template <class Number>
  Number field(ttag_t tag) const {
    Number value = 0;
    TIFFGetFieldDefaulted(tiff_.get(), tag, &value);
    return value;
  }

  void check_unpacked_size() const {
    TIFF* tiff = tiff_.get();
    const bool tiled = TIFFIsTiled(tiff) != 0;
    const uint64_t pieces = tiled ? TIFFNumberOfTiles(tiff) : TIFFNumberOfStrips(tiff);
    const uint64_t piece_bytes = tiled ? TIFFTileSize64(tiff) : TIFFStripSize64(tiff);
    if (pieces == 0 || piece_bytes <= most_bytes_ / pieces) return;
    fail(ErrorCode::invalid_argument, "the TIFF image unpacks to more than the limit of {} for its size",
         format_bytes(most_bytes_));
  }

  TiffAlpha alpha_of(const TIFFRGBAImage& image) const {
    uint16_t count = 0;
    const uint16_t* kinds = nullptr;
    TIFFGetFieldDefaulted(tiff_.get(), TIFFTAG_EXTRASAMPLES, &count, &kinds);
    if (count == 0 || kinds[0] == EXTRASAMPLE_UNSPECIFIED) return TiffAlpha::none;
    if (image.photometric == PHOTOMETRIC_RGB) return TiffAlpha::multiplied;
    if (image.photometric != PHOTOMETRIC_MINISBLACK || image.bitspersample != 8 ||
        image.samplesperpixel != 2) {
      refuse_kind("alpha is read only with RGB, or with 8 bits of grey");
    }
    return image.isContig != 0 && kinds[0] == EXTRASAMPLE_UNASSALPHA ? TiffAlpha::straight
                                                                     : TiffAlpha::multiplied;
  }

  std::string_view file_;
  int64_t most_bytes_;
  toff_t at_ = 0;
  std::array<char, 256> cause_{};
  std::unique_ptr<TIFF, void (*)(TIFF*)> tiff_{nullptr, TIFFClose};
};

}  // namespace

ImageHeader read_tiff_header(std::string_view file) {
  return TiffReader(file, kSpareBytes).header();
}

/// Of several pages, the first.
void decode_tiff(std::string_view file, uint8_t* pixels) {
  TiffReader(file, kSpareBytes + kMostBytesPerPixel * read_tiff_header(file).size.pixels()).read(pixels);
}

}  // namespace ingot
