#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>

#include "checkpoint/byte_source.hpp"

namespace ingot {

/// An open file that any number of threads read or write at offsets.
///
/// Devices repack every weight, so each byte is read once. For that, `pread` is at least as fast as copying
/// from a mapping, leaves no file page in the resident set, and turns a failing disk or a file that shrinks
/// into an error instead of a signal.
class File final : public ByteSource {
 public:
  /// `create` refuses a file that exists; `update` keeps its contents, and creates it otherwise.
  enum class Mode { read, create, update, folder };

  File(std::filesystem::path path, Mode mode);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() override;

  const std::filesystem::path& path() const override { return path_; }
  int64_t size() const override;
  bool is_remote() const override { return false; }

  void read(int64_t offset, std::span<std::byte> out) const override;
  /// Gives `visit` the first `bytes` of the file in order, a piece at a time.
  void read_pieces(int64_t bytes,
                   const std::function<void(int64_t offset, std::span<const std::byte> piece)>& visit) const;
  void write(int64_t offset, std::span<const std::byte> bytes) const;
  /// Returns once what was written is on the disk.
  void sync() const;
  /// Takes a lock that ends with this object or its process. False if another holds it, or held it and has
  /// since moved the file away.
  bool try_lock() const;

 private:
  [[noreturn]] void fail_to(const char* verb) const;

  std::filesystem::path path_;
  int descriptor_;
};

}  // namespace ingot
