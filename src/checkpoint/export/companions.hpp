// The files that go with a checkpoint's weights into a copy: what makes it usable, and its terms.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "checkpoint/export/link_bounds.hpp"

namespace ingot {

/// Side files, for tensors that mlx-lm must not find in the shards: `mtp.*`, and any others.
inline constexpr const char* kMtpFileName = "mtp.safetensors";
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

struct Companions {
  std::map<std::filesystem::path, std::filesystem::path>
      files;  // where each name's bytes lie, past any links
  Omissions omissions;
};

/// Sorts what `folder` holds, but for its hidden entries and those that the copy has `rewritten`.
Companions find_companions(const std::filesystem::path& folder, const LinkBounds& bounds,
                           const std::set<std::filesystem::path>& rewritten);

}  // namespace ingot
