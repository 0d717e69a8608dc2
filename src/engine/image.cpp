#include "ingot/image.hpp"

#include "base/fail.hpp"
#include "base/files.hpp"
#include "image/decode.hpp"

namespace ingot {

Image::Image(std::shared_ptr<const std::string> bytes) : bytes_(std::move(bytes)) {}

Image Image::load(const std::filesystem::path& file) {
  std::string bytes = read_file(file, kMostImageBytes + 1);
  try {
    return from_bytes(std::move(bytes));
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", file.string(), error.what());
  }
}

Image Image::from_bytes(std::string bytes) {
  measure_image(bytes);
  return Image(std::make_shared<const std::string>(std::move(bytes)));
}

const std::string& Image::bytes() const {
  static const std::string none;
  return bytes_ ? *bytes_ : none;
}

}  // namespace ingot
