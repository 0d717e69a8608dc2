#pragma once

#include <filesystem>
#include <vector>

namespace ingot {

/// Where the links of a checkpoint may lead if what they name is to be copied. A checkpoint may come from a
/// stranger and its copy may be published, so a link must not bring along any of the user's own files.
class LinkBounds {
 public:
  /// The folder itself, and if that lies in a snapshot of the hub cache, the stores of that snapshot's files.
  explicit LinkBounds(const std::filesystem::path& folder);

  bool is_hub_snapshot() const { return roots_.size() > 1; }
  /// `resolved` has no link left in it, as from `std::filesystem::canonical`.
  bool contain(const std::filesystem::path& resolved) const;
  /// Throws `ErrorCode::bad_checkpoint` if `file` exists and lies outside, or is hidden.
  void check(const std::filesystem::path& file) const;

 private:
  std::vector<std::filesystem::path> roots_;
};

}  // namespace ingot
