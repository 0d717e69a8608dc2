#include "hub/remote_bytes.hpp"

#include <algorithm>
#include <cstring>
#include <map>

#include "hub/errors.hpp"

namespace ingot {
namespace {

/// Reading ahead takes at most one part in this many of a file.
constexpr int64_t kReadAheadDivisor = 1024;

class RemoteBytes final : public ByteSource {
 public:
  RemoteBytes(std::shared_ptr<Remote> remote, RemoteFile file)
      : remote_(std::move(remote)),
        file_(std::move(file)),
        path_(remote_->id().to_string() + "/" + file_.name) {}

  const std::filesystem::path& path() const override { return path_; }
  int64_t size() const override { return file_.bytes; }
  bool is_remote() const override { return true; }

  void read(int64_t offset, std::span<std::byte> out) const override {
    if (out.empty() || copy_known(offset, out)) return;
    const int64_t ahead = offset == 0 ? std::min(kReadAheadBytes, size() / kReadAheadDivisor) : 0;
    const int64_t bytes = std::max<int64_t>(std::ssize(out), ahead);
    std::string piece = downloading(remote_->id(), [&] { return remote_->read_part(file_, offset, bytes); });
    std::memcpy(out.data(), piece.data(), out.size());
    if (bytes <= kReadAheadBytes) pieces_[offset] = std::move(piece);
  }

 private:
  bool copy_known(int64_t offset, std::span<std::byte> out) const {
    for (const auto& [start, piece] : pieces_) {
      if (offset < start || offset + std::ssize(out) > start + std::ssize(piece)) continue;
      std::memcpy(out.data(), &piece[offset - start], out.size());
      return true;
    }
    return false;
  }

  std::shared_ptr<Remote> remote_;
  RemoteFile file_;
  std::filesystem::path path_;
  mutable std::map<int64_t, std::string> pieces_;  // by offset: a model is bound once for each option tried
};

}  // namespace

std::shared_ptr<const ByteSource> open_remote_bytes(std::shared_ptr<Remote> remote, RemoteFile file) {
  return std::make_shared<const RemoteBytes>(std::move(remote), std::move(file));
}

}  // namespace ingot
