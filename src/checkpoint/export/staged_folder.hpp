#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "checkpoint/file.hpp"
#include "ingot/progress.hpp"

namespace ingot {

/// A hidden folder beside `target` that becomes `target` on `commit`, and is otherwise removed. If the
/// process is killed, the next one that stages the same target clears what it left.
class StagedFolder {
 public:
  /// `target` must be absent or an empty folder.
  explicit StagedFolder(const std::filesystem::path& target);
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;
  ~StagedFolder();

  const std::filesystem::path& path() const { return path_; }
  void write(const std::filesystem::path& name, std::string_view contents) const;
  /// Copies a file byte for byte.
  void copy(const std::filesystem::path& name, const File& source, const CancelToken& cancel) const;
  void commit();

 private:
  File create(const std::filesystem::path& name) const;

  std::filesystem::path target_;
  std::filesystem::path path_;
  std::optional<File> lock_;  // empty once committed
};

}  // namespace ingot
