#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace ingot {

/// Finds files that were written, replaced, made or removed while they were in use. Reading a checkpoint
/// takes minutes, and what is read across a change is a mixture of two models that nothing else would refuse.
class CheckpointWatch {
 public:
  /// Call before reading the file, which need not exist.
  void add(const std::filesystem::path& file);

  /// Throws `ErrorCode::io`, with the name of a file that has changed since it was added.
  void check_unchanged() const;
  /// Bytes that are the same in a later process, unless a file was written, replaced, made or removed. It
  /// reads only samples of the files.
  std::string fingerprint() const;

 private:
  struct Stamp {
    uint64_t device;
    uint64_t inode;
    int64_t bytes;
    int64_t written_nanoseconds;  // which a program can set, as `cp -p` and `rsync` do
    int64_t changed_nanoseconds;  // which it cannot, but which also moves with the fields below
    uint64_t mode;
    uint64_t owner;
    uint64_t group;
    uint64_t links;

    bool has_contents_of(const Stamp& earlier) const;
  };

  static std::optional<Stamp> stamp_of(const std::filesystem::path& file);

  std::map<std::filesystem::path, std::optional<Stamp>> stamps_;
};

}  // namespace ingot
