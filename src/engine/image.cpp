#include "ingot/image.hpp"

#include "base/files.hpp"

namespace ingot {

Image::Image(std::shared_ptr<const std::string> bytes) : bytes_(std::move(bytes)) {}

Image Image::load(const std::filesystem::path& file) {
  return from_bytes(read_text_file(file));
}

Image Image::from_bytes(std::string bytes) {
  return Image(std::make_shared<const std::string>(std::move(bytes)));
}

const std::string& Image::bytes() const {
  return *bytes_;
}

}  // namespace ingot
