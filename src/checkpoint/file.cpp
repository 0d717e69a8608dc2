#include "checkpoint/file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <vector>

#include "base/fail.hpp"

namespace ingot {
namespace {

constexpr size_t kMaxTransferBytes = size_t{1} << 30;  // macOS refuses calls of 2 GiB

int flags_for(File::Mode mode) {
  if (mode == File::Mode::create) return O_WRONLY | O_CREAT | O_EXCL;
  if (mode == File::Mode::update) return O_RDWR | O_CREAT;
  if (mode == File::Mode::folder) return O_RDONLY | O_DIRECTORY | O_NOFOLLOW;
  return O_RDONLY | O_NONBLOCK;  // Opening a named pipe must not hang.
}

}  // namespace

File::File(std::filesystem::path path, Mode mode)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), flags_for(mode) | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_to(mode == Mode::create ? "create" : "open");
}

File::~File() {
  close(descriptor_);
}

int64_t File::size() const {
  struct stat status {};
  if (fstat(descriptor_, &status) != 0) fail_to("read");
  if (!S_ISREG(status.st_mode)) fail(ErrorCode::io, "cannot read {}: not a regular file", path_.string());
  return status.st_size;
}

void File::read(int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = pread(descriptor_, out.data(), std::min(out.size(), kMaxTransferBytes), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("read");
    if (count == 0) fail(ErrorCode::io, "{} shrank to {} bytes while it was read", path_.string(), size());
    offset += count;
    out = out.subspan(count);
  }
}

void File::read_pieces(int64_t bytes,
                       const std::function<void(int64_t, std::span<const std::byte>)>& visit) const {
  constexpr int64_t kPieceBytes = 1 << 20;
  std::vector<std::byte> piece;
  for (int64_t offset = 0; offset < bytes; offset += kPieceBytes) {
    piece.resize(std::min(kPieceBytes, bytes - offset));
    read(offset, piece);
    visit(offset, piece);
  }
}

void File::write(int64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(descriptor_, bytes.data(), std::min(bytes.size(), kMaxTransferBytes), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("write");
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void File::sync() const {
  // EINVAL comes from file systems that have nothing to flush.
  if (fsync(descriptor_) != 0 && errno != EINVAL) fail_to("write");
}

bool File::try_lock() const {
  // Any other failure means a file system without locks, which is no reason to refuse the work.
  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
  struct stat opened {};
  struct stat named {};
  return fstat(descriptor_, &opened) == 0 && stat(path_.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

void File::fail_to(const char* verb) const {
  const int cause = errno;
  fail(cause == ENOENT ? ErrorCode::not_found : ErrorCode::io, "cannot {} {}: {}", verb, path_.string(),
       std::generic_category().message(cause));
}

}  // namespace ingot
