// The files that go with a checkpoint's weights into a copy: what makes it usable, and its terms.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace ingot {

/// A side file like `kMtpFileName`, for any other tensors that mlx-lm must not find in the shards.
inline constexpr const char* kExtraFileName = "extra.safetensors";

inline constexpr size_t kMaxCompanions = 1024;

/// `name` is a path from the checkpoint's folder.
bool is_companion(const std::filesystem::path& name);
/// Whether it is a model card, a licence, a notice, a policy or another document.
bool holds_terms(const std::filesystem::path& name);
/// Why a companion cannot have this size; empty if it can.
std::string oversize_of(const std::filesystem::path& name, int64_t bytes);

/// The names of the files and folders that a copy lacks, by the reason for that.
using Omissions = std::map<std::string, std::set<std::string>>;

inline constexpr const char* kNotACompanion = "not among the files that a copy needs";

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

struct Companions {
  /// Where each name's bytes lie, past any links.
  std::map<std::filesystem::path, std::filesystem::path> files;
  Omissions omissions;
};

/// Sorts what `folder` holds, but for its hidden entries and those that the copy has `rewritten`.
Companions find_companions(const std::filesystem::path& folder, const LinkBounds& bounds,
                           const std::set<std::filesystem::path>& rewritten);

}  // namespace ingot
