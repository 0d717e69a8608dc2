#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ingot {

/// A model on the hub. Both parts are safe to use in a path.
struct ModelId {
  std::string repo;               // "owner/name"
  std::string revision = "main";  // a branch, a tag or a commit

  /// Nothing unless `text` is "owner/name" or "owner/name@revision".
  static std::optional<ModelId> parse(std::string_view text);
  std::string to_string() const;
};

/// Whether `text` is 40 hexadecimal digits, as commits and the names of small blobs are.
bool is_sha1(std::string_view text);
bool is_sha256(std::string_view text);

}  // namespace ingot
