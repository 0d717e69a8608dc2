#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ingot {

/// A model on the hub. Its name and revision are safe to use in a path.
struct ModelId {
  std::string repo;               // "owner/name"
  std::string revision = "main";  // a branch, a tag or a commit
  std::string quantization;       // such as "Q4_K_M", or the name of a GGUF file; empty if none is named

  /// Nothing unless `text` is "owner/name", and then perhaps ":quantization" and "@revision" in either order.
  static std::optional<ModelId> parse(std::string_view text);
  std::string to_string() const;
};

/// Whether `text` is 40 hexadecimal digits, as commits and the names of small blobs are.
bool is_sha1(std::string_view text);
bool is_sha256(std::string_view text);

}  // namespace ingot
