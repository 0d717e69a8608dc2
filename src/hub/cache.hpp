// The cache that huggingface_hub keeps:
//
//     .locks/models--OWNER--NAME/ETAG.lock       held with flock while that blob is written
//     models--OWNER--NAME/blobs/ETAG             contents; ETAG.incomplete while they arrive
//                         snapshots/COMMIT/FILE  a relative link to a blob
//                         refs/REVISION          the commit that a branch or tag was last seen at
//                         .no_exist/COMMIT/FILE  says that the commit has no such file
//                         trees/COMMIT.json      lists the commit's files; we only read it
//
// Functions here may throw std::filesystem::filesystem_error.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/file.hpp"
#include "ingot/hub.hpp"

namespace ingot {

/// One model's part of the cache.
class RepoCache {
 public:
  RepoCache(const std::filesystem::path& cache, std::string repo);

  std::filesystem::path blobs() const { return folder_ / "blobs"; }
  std::filesystem::path blob(const std::string& etag) const { return blobs() / etag; }
  std::filesystem::path partial_blob(const std::string& etag) const { return blob(etag + ".incomplete"); }
  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  std::optional<std::string> find_commit(const std::string& revision) const;
  void write_ref(const std::string& revision, const std::string& commit, const CancelToken& cancel) const;

  /// Whether the commit is known to have no file `name`.
  bool is_absent(const std::string& commit, const std::string& name) const;
  void mark_absent(const std::string& commit, const std::string& name) const;

  /// Calls `wait` until the lock is free. It is held for as long as the file is open.
  std::unique_ptr<File> lock(const std::string& etag, const std::function<void()>& wait) const;
  /// Makes a blob appear in a snapshot. The caller holds its lock.
  void link(const std::string& etag, const std::string& commit, const std::string& name) const;

  /// The snapshots whose weights are whole.
  std::vector<CachedModel> list() const;

 private:
  std::string repo_;
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

/// The snapshots of all models whose weights are whole, by id.
std::vector<CachedModel> list_cache(const std::filesystem::path& cache);

/// The size of a file, or nothing if it cannot be read.
std::optional<int64_t> size_on_disk(const std::filesystem::path& file);

}  // namespace ingot
