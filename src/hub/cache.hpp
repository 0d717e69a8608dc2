// The cache that huggingface_hub keeps:
//
//     .locks/models--OWNER--NAME/ETAG.lock       held with flock while that blob is written
//     models--OWNER--NAME/blobs/ETAG             contents; ETAG.incomplete while they arrive
//                         snapshots/COMMIT/FILE  a relative link to a blob
//                         refs/REVISION          the commit that a branch or tag was last seen at
//                         .no_exist/COMMIT/FILE  says that the commit has no such file
//                         trees/COMMIT.json      lists the commit's files; we only read it
//
// A blob may itself be a link, into the store of "hub/shared_blobs.hpp".
// Functions here may throw std::filesystem::filesystem_error.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/file.hpp"
#include "ingot/hub.hpp"

namespace ingot {

/// One model's part of the cache.
class RepoCache {
 public:
  RepoCache(const std::filesystem::path& cache, std::string repo);

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path blobs() const { return folder_ / "blobs"; }
  std::filesystem::path blob(const std::string& etag) const { return blobs() / etag; }
  std::filesystem::path partial_blob(const std::string& etag) const { return blob(etag + ".incomplete"); }
  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  std::optional<std::string> find_commit(const std::string& revision) const;
  /// The branches and tags that were last seen at `commit`.
  std::set<std::string> refs_to(const std::string& commit) const;
  void write_ref(const std::string& revision, const std::string& commit, const CancelToken& cancel) const;

  /// Whether the commit is known to have no file `name`.
  bool is_absent(const std::string& commit, const std::string& name) const;
  void mark_absent(const std::string& commit, const std::string& name) const;

  /// Calls `wait` until the lock is free. It is held for as long as the file is open.
  std::unique_ptr<File> lock(const std::string& etag, const std::function<void()>& wait) const;
  /// Whether some program holds one of those locks.
  bool is_being_written() const;
  /// Makes a blob appear in a snapshot. The caller holds its lock.
  void link(const std::string& etag, const std::string& commit, const std::string& name) const;

  /// Whether the snapshot has a config and all of its weights.
  bool is_whole(const std::string& commit) const;
  /// Every snapshot, whole or not. None if the folder is half made, or another user's.
  std::vector<CachedModel> snapshots() const;
  /// Those that are whole, and each whole GGUF model, whose `folder` is its first file.
  std::vector<CachedModel> list() const;

 private:
  std::string repo_;
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

/// The "owner/name" of each model that has a folder in the cache, sorted.
std::vector<std::string> cached_repos(const std::filesystem::path& cache);

/// The snapshots of all models whose weights are whole, by id.
std::vector<CachedModel> list_cache(const std::filesystem::path& cache);

/// The files under `folder` at any depth, and its links to files, as far as they can be read.
std::vector<std::filesystem::path> files_under(const std::filesystem::path& folder);

/// The same by their names within `folder`.
std::set<std::string> names_under(const std::filesystem::path& folder);

/// The size of a file, or nothing if it cannot be read.
std::optional<int64_t> size_on_disk(const std::filesystem::path& file);

}  // namespace ingot
