#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

#include "base/sha256.hpp"

namespace ingot {

class File;

/// The files of the prefix cache, which any threads and processes may share. Each is named for its entry, and
/// holds the SHA-256 of that name and its bytes, and then the bytes. So a file that is cut, changed or
/// misnamed fails its check, and nothing needs to be synced.
///
/// Writers take turns under a lock on the ledger, which counts the bytes of all files. When those would pass
/// the limit, the files with the oldest dates go.
class EntryFolder {
 public:
  using Date = std::filesystem::file_time_type;

  /// Makes a folder of its own under `parent`. Throws if that cannot be written, or is not private.
  EntryFolder(const std::filesystem::path& parent, int64_t most_bytes);

  /// What an entry counts for against the limit.
  static int64_t file_bytes(int64_t entry_bytes);
  int64_t most_bytes() const { return most_bytes_; }
  /// The newest files are safe from removal while they count for no more than this.
  int64_t safe_bytes() const { return most_bytes_ - most_bytes_ / 8; }

  bool has(const Sha256& name) const;
  /// False if there is no such entry.
  bool set_date(const Sha256& name, Date date) const;
  /// False unless the entry is sound and of this size. Any other is removed.
  bool read(const Sha256& name, std::span<std::byte> bytes) const noexcept;
  /// False if the disk is full or fails, or another writer keeps the lock.
  bool write(const Sha256& name, std::span<const std::byte> bytes, Date date) const noexcept;
  /// Removes what is over the limit, and what a writer that was killed has left.
  void tidy() const noexcept;

 private:
  std::filesystem::path file_of(const Sha256& name) const;
  void check_private() const;
  /// Makes room for `bytes` more, and enters them in the ledger, which is locked.
  void reserve(const File& ledger, int64_t bytes, bool recounts) const;
  /// Returns the bytes of the files that are left.
  int64_t remove_oldest(int64_t room_for) const;
  template <class Change>
  bool under_lock(const Change& change) const noexcept;

  std::filesystem::path folder_;
  int64_t most_bytes_;
};

}  // namespace ingot
