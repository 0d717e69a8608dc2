// Against Pillow and transformers' processors. scripts/fixtures/make_images.py writes the cases.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/files.hpp"
#include "image/decode.hpp"
#include "image/digest.hpp"
#include "image/framing.hpp"
#include "image/resize.hpp"
#include "support/expect_error.hpp"

namespace ingot {

void PrintTo(const Size& size, std::ostream* stream) {
  *stream << size.width << 'x' << size.height;
}

namespace {

using namespace std::string_literals;
using enum ErrorCode;

std::string read_case(const std::string& name) {
  return read_file("tests/image/cases/" + name, SIZE_MAX);
}

nlohmann::json cases(const char* kind) {
  return nlohmann::json::parse(read_case("cases.json")).at(kind);
}

Size size_of(const Picture& picture) {
  return {picture.width, picture.height};
}

void expect_within_one_level(const Picture& picture, const std::string& ppm_name) {
  SCOPED_TRACE(ppm_name);
  const std::string file = read_case(ppm_name);
  Size size;
  std::istringstream(file.substr(2, 20)) >> size.width >> size.height;
  ASSERT_EQ(size_of(picture), size);
  ASSERT_EQ(std::ssize(picture.pixels), 3 * size.pixels());
  const size_t header = file.size() - picture.pixels.size();
  int largest = 0;
  for (size_t i = 0; i < picture.pixels.size(); ++i) {
    largest = std::max(largest, std::abs(picture.pixels[i] - static_cast<uint8_t>(file[header + i])));
  }
  EXPECT_LE(largest, 1);
}

TEST(Decoding, GivesPillowsPixelsUpright) {
  const std::vector<std::string> names = cases("decoded");
  ASSERT_GE(names.size(), 57);
  for (const std::string& name : names) {
    const Picture picture = decode_image(read_case(name));
    EXPECT_EQ(measure_image(read_case(name)), size_of(picture)) << name;
    expect_within_one_level(picture, name + ".ppm");
  }
}

TEST(Decoding, RefusesEveryFileThatLacksSomeOfItsPixels) {
  constexpr size_t kMark = 12;
  for (const auto& [name, trailer] :
       {std::pair("baseline.jpg", 2), std::pair("progressive.jpg", 0), std::pair("rgb.png", 12),
        std::pair("deep_interlaced.png", 12), std::pair("lossy.webp", 0), std::pair("lossless_alpha.webp", 0),
        std::pair("interlaced.gif", 1), std::pair("alpha.bmp", 0), std::pair("palette.bmp", 3),
        std::pair("runs4.bmp", 2), std::pair("rgb.tiff", 0), std::pair("tiled_big.tiff", 0)}) {
    const std::string whole = read_case(name);
    for (size_t size = kMark; size < whole.size() - trailer; ++size) {
      EXPECT_ERROR(decode_image(whole.substr(0, size)), invalid_argument, "truncated or corrupt")
          << name << size;
    }
  }
}

TEST(Decoding, RefusesCorruptPixelData) {
  std::string png = read_case("rgb.png");
  png[png.size() / 2] ^= 1;
  EXPECT_ERROR(decode_image(png), invalid_argument, "the PNG image is truncated or corrupt");
  std::string jpeg = read_case("baseline.jpg");
  jpeg.erase(jpeg.size() - 150, 140);
  EXPECT_ERROR(decode_image(jpeg), invalid_argument, "the JPEG image is truncated or corrupt");
}

TEST(Decoding, GivesPixelsOrAnErrorWhicheverByteIsWrong) {
  for (const char* name :
       {"orientation6.jpg", "progressive.jpg", "turned.png", "turned.webp", "animated.webp", "inset.gif",
        "runs8.bmp", "565.bmp", "orientation6.tiff", "tiled_big.tiff"}) {
    const std::string whole = read_case(name);
    int refused = 0;
    for (size_t at = 0; at < whole.size(); ++at) {
      std::string file = whole;
      file[at] ^= 0x14;
      try {
        const Picture picture = decode_image(file);
        EXPECT_EQ(size_of(picture), measure_image(file));
      } catch (const Error&) {
        ++refused;
      }
    }
    EXPECT_GT(refused, 10) << name;
  }
}

TEST(Decoding, AllowsWhatCamerasAppendOrLeaveBetweenSegments) {
  const std::string whole = read_case("baseline.jpg");
  std::string padded = whole + "a film clip";
  padded.insert(padded.find("\xFF\xDB"), "\0\0\0"s);
  EXPECT_EQ(decode_image(padded).pixels, decode_image(whole).pixels);
}

TEST(Decoding, NamesOtherFormats) {
  EXPECT_ERROR(measure_image("\0\0\0\030ftypheic"s), unsupported, "in HEIC format");
  EXPECT_ERROR(measure_image("\0\0\0\030ftypavif"s), unsupported, "in AVIF format");
  EXPECT_ERROR(measure_image("plain text"), invalid_argument, "not a JPEG, PNG, WebP, GIF, BMP or TIFF");
  EXPECT_ERROR(measure_image("R"), invalid_argument, "not a JPEG");
  EXPECT_ERROR(measure_image(""), invalid_argument, "empty");
}

TEST(Decoding, RefusesTooManyPixelsByTheHeaderAlone) {
  const auto png = [](const std::string& sides) { return read_case("rgb.png").replace(16, 8, sides); };
  EXPECT_EQ(measure_image(png("\0\0\x40\0\0\0\x20\0"s)), (Size{16384, 8192}));
  EXPECT_ERROR(measure_image(png("\0\0\x40\0\0\0\x20\1"s)), invalid_argument, "16384x8193, but the limit");
  EXPECT_ERROR(measure_image(png("\0\1\0\0\0\0\0\1"s)), invalid_argument, "65536x1, but the limit");
  EXPECT_ERROR(measure_image(png(std::string(8, '\xFF'))), invalid_argument, "limit");
  EXPECT_ERROR(measure_image(png(std::string(8, '\0'))), invalid_argument, "size is impossible");
  std::string jpeg = read_case("baseline.jpg");
  jpeg.replace(jpeg.find("\xFF\xC0") + 5, 4, "\x75\x30\x75\x30");
  EXPECT_ERROR(decode_image(jpeg), invalid_argument, "30000x30000, but the limit");
}

/// With another value in the entry of a little-endian TIFF file that has this tag and one number.
std::string with_tag(std::string tiff, uint16_t tag, uint32_t value) {
  const bool is_big = tiff[2] == '+';
  const auto bytes_of = [](uint32_t number) {
    return std::string{static_cast<char>(number), static_cast<char>(number >> 8),
                       static_cast<char>(number >> 16), static_cast<char>(number >> 24)};
  };
  size_t entry = tiff.find(bytes_of(tag | 3 << 16) + bytes_of(1));
  if (entry == std::string::npos) entry = tiff.find(bytes_of(tag | 4 << 16) + bytes_of(1));
  tiff.at(entry + 2) = 4;  // a type of 32 bits
  return tiff.replace(entry + (is_big ? 12 : 8), 4, bytes_of(value));
}

TEST(Decoding, HoldsGifBmpAndTiffToTheSameLimits) {
  EXPECT_ERROR(measure_image(read_case("plain.gif").replace(6, 4, "\x30\x75\x30\x75")), invalid_argument,
               "30000x30000, but the limit");
  EXPECT_ERROR(measure_image(read_case("rgb.bmp").replace(18, 4, "\0\0\1\0"s)), invalid_argument,
               "65536x21, but the limit");
  EXPECT_ERROR(measure_image(read_case("rgb.bmp").replace(22, 4, "\0\0\0\x80"s)), invalid_argument, "limit");
  EXPECT_ERROR(measure_image(read_case("rgb.bmp").replace(18, 4, "\xFF\xFF\xFF\xFF")), invalid_argument,
               "size is impossible");
  EXPECT_ERROR(measure_image(with_tag(read_case("rgb.tiff"), /*ImageWidth*/ 256, 70000)), invalid_argument,
               "70000x21, but the limit");
  EXPECT_ERROR(decode_image(with_tag(read_case("tiled_big.tiff"), /*TileLength*/ 323, 1 << 20)),
               invalid_argument, "unpacks to more than the limit");
}

TEST(Decoding, NamesWhatItCannotReadOfBmpAndTiff) {
  EXPECT_ERROR(decode_image(read_case("rgb.bmp").replace(30, 1, "\4")), unsupported,
               "compression 4 at 24 bits");
  EXPECT_ERROR(decode_image(with_tag(read_case("deep_grey.tiff"), /*BitsPerSample*/ 258, 32)), unsupported,
               "32-bit samples");
  EXPECT_ERROR(decode_image(with_tag(read_case("rgb.tiff"), /*Compression*/ 259, 34712)), unsupported,
               "compression");
}

TEST(Decoding, RefusesATiffWhoseStripIsCutShortAndPrintsNothing) {
  testing::internal::CaptureStderr();
  for (const auto& [name, bytes] : {std::pair("fax.tiff", 20), {"jpeg.tiff", 200}, {"lzw_alpha.tiff", 200}}) {
    EXPECT_ERROR(decode_image(with_tag(read_case(name), /*StripByteCounts*/ 279, bytes)), invalid_argument,
                 "the TIFF image is truncated or corrupt")
        << name;
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST(Decoding, RefusesAJpegOfEndlessScans) {
  std::string jpeg = read_case("progressive.jpg");
  const size_t first = jpeg.find("\xFF\xDA");
  std::string scan = jpeg.substr(first, jpeg.find("\xFF\xC4", first) - first);
  scan[13] = 0;  // A scan that gives every bit at once may be repeated.
  for (int i = 0; i < 200; ++i) jpeg.insert(first, scan);
  EXPECT_ERROR(decode_image(jpeg), invalid_argument, "limit of 100 scans");
}

TEST(Decoding, RefusesAPngWhoseDataGoesOnAfterItsRows) {
  const auto chunk = [](const std::string& body) {
    uint32_t sum = ~0U;
    for (const char byte : body) {
      sum ^= static_cast<uint8_t>(byte);
      for (int bit = 0; bit < 8; ++bit) sum = (sum >> 1) ^ ((sum & 1) * 0xEDB88320);
    }
    std::string framed = "...." + body + "....";
    for (int i = 0; i < 4; ++i) {
      framed[3 - i] = static_cast<char>((body.size() - 4) >> (8 * i));
      framed[framed.size() - 1 - i] = static_cast<char>(~sum >> (8 * i));
    }
    return framed;
  };
  // One black pixel, and then more blocks of 32 KiB that are stored as they are.
  std::string png = "\x89PNG\r\n\x1A\n" + chunk("IHDR\0\0\0\1\0\0\0\1\x08\0\0\0\0"s) + chunk("IDAT\x78\x01");
  const std::string block = chunk("IDAT\0\0\x80\xFF\x7F"s + std::string(1 << 15, '\0'));
  for (int i = 0; i < 70; ++i) png += block;
  EXPECT_ERROR(decode_image(png), invalid_argument, "a row takes over 2 MiB");
}

TEST(Resizing, GivesTheProcessorsPixels) {
  const std::vector<std::string> names = cases("resized");
  ASSERT_GE(names.size(), 6);
  for (const std::string& name : names) {
    const Picture source = decode_image(read_case(name));
    expect_within_one_level(resize(source, fill_tokens(size_of(source), {12, 70})), name + ".pooled.ppm");
    expect_within_one_level(resize(source, round_to_tokens(size_of(source), {8, 200}, 1024, 4096)),
                            name + ".merging.ppm");
    expect_within_one_level(resize(source, {32, 32}, Resampling::bilinear), name + ".square.ppm");
  }
}

TEST(Framing, GivesIdefics3sTilesAndThenTheWhole) {
  const std::vector<std::string> names = cases("resized");
  for (const std::string& name : names) {
    const Picture source = decode_image(read_case(name));
    Framing framing = frame_in_tiles(size_of(source), 57, 16, /*split=*/true);
    framing.filter = Resampling::lanczos;
    Picture column{16, 16 * framing.pictures()};
    for (const Picture& picture : cut_pictures(source, framing))
      column.pixels.insert(column.pixels.end(), picture.pixels.begin(), picture.pixels.end());
    expect_within_one_level(column, name + ".tiled.ppm");
  }
}

TEST(Framing, MakesOneSquareOfWhatIsNotSplit) {
  EXPECT_EQ(frame_in_tiles({640, 480}, 2048, 512, /*split=*/true).tiles(), (Size{4, 3}));
  EXPECT_EQ(frame_in_tiles({1, 60000}, 2048, 512, /*split=*/true).tiles(), (Size{1, 4}));
  for (const Framing& framing : {frame_in_tiles({640, 480}, 2048, 512, /*split=*/false),
                                 frame_in_tiles({640, 480}, 512, 512, /*split=*/true)}) {
    EXPECT_EQ(framing.pictures(), 1);
    EXPECT_EQ(framing.picture_size(), (Size{512, 512}));
  }
}

TEST(Resizing, ChoosesTheProcessorsSizes) {
  const std::vector<std::array<int, 6>> rows = cases("sizes");
  ASSERT_GE(rows.size(), 100);
  for (const auto& row : rows) {
    const Size image{row[0], row[1]};
    SCOPED_TRACE(testing::PrintToString(image));
    EXPECT_EQ(fill_tokens(image, {48, 280}), (Size{row[2], row[3]}));
    EXPECT_EQ(round_to_tokens(image, {32, 4096}, 65536, 16777216), (Size{row[4], row[5]}));
  }
  EXPECT_ERROR(round_to_tokens({1, 201}, {32, 4096}, 65536, 16777216), invalid_argument, "200 times");
}

TEST(Resizing, KeepsWithinAnyBoundOnTokens) {
  for (const int tokens : {1, 2, 7, 64, 65, 300}) {
    for (const Size image : {Size{1, 1}, Size{200, 1}, Size{33, 6000}, Size{250, 270}, Size{9000, 7000}}) {
      for (const Size size :
           {fill_tokens(image, {32, tokens}), round_to_tokens(image, {32, tokens}, 65536, 1 << 24)}) {
        EXPECT_TRUE(size.width % 32 == 0 && size.height % 32 == 0 && size.pixels() > 0);
        EXPECT_LE(size.pixels(), 32 * 32 * tokens);
      }
    }
  }
}

TEST(Digest, DependsOnThePixelsAndTheirShape) {
  const Picture wide{2, 1, {1, 2, 3, 4, 5, 6}};
  EXPECT_EQ(digest_of(wide), digest_of(Picture(wide)));
  EXPECT_NE(digest_of(wide), digest_of({1, 2, wide.pixels}));
  EXPECT_NE(digest_of(wide), digest_of({2, 1, {1, 2, 3, 4, 5, 7}}));
}

}  // namespace
}  // namespace ingot
