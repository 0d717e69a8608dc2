#pragma once

#include <filesystem>
#include <memory>
#include <string>

namespace ingot {

/// The bytes of a JPEG, PNG, WebP, GIF, BMP or TIFF file. They are decoded by the model that reads them.
/// Cheap to copy, and safe to share between threads.
class Image {
 public:
  /// Has no bytes, and a model refuses it.
  Image() = default;
  static Image load(const std::filesystem::path& file);
  /// Reads only the header, and refuses other formats and images past the pixel limit.
  static Image from_bytes(std::string bytes);

  const std::string& bytes() const;

 private:
  explicit Image(std::shared_ptr<const std::string> bytes);
  std::shared_ptr<const std::string> bytes_;
};

}  // namespace ingot
