#include "hub/download.hpp"

#include <algorithm>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "hub/damage.hpp"
#include "hub/retry.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

/// Told how many of a file's bytes are there. Throws to cancel.
using OnBytes = std::function<void(int64_t)>;

/// Appends what `partial` lacks, and returns the checksum of it all.
std::string complete(Remote& remote, const RemoteFile& file, const File& partial, const Monitor& monitor,
                     const OnBytes& on_bytes) {
  int64_t size = partial.size();
  Checksum checksum(file.etag, file.bytes);
  partial.read_pieces(size, [&](int64_t /*offset*/, std::span<const std::byte> piece) {
    checksum.add(piece);
    on_bytes(size);
  });
  const auto receive = [&](int64_t offset, std::string_view text) {
    // A server without ranges sends again what is already here.
    text.remove_prefix(std::min(size - offset, static_cast<int64_t>(text.size())));
    const auto bytes = std::as_bytes(std::span(text));
    partial.write(size, bytes);
    checksum.add(bytes);
    size += std::ssize(bytes);
    on_bytes(size);
  };
  const auto attempt = [&] {
    if (size < file.bytes) remote.read(file, size, receive);
  };
  retry(monitor, attempt, size);
  return checksum.finish();
}

void fetch_blob(Remote& remote, const RepoCache& cache, const RemoteFile& file, const Monitor& monitor,
                const OnBytes& on_bytes) {
  const fs::path path = cache.partial_blob(file.etag);
  for (;;) {
    const File partial(path, File::Mode::update);
    const bool resumed = partial.size() > 0;
    const std::string found = complete(remote, file, partial, monitor, on_bytes);
    if (found == file.etag) {
      partial.sync();
      fs::rename(path, cache.blob(file.etag));
      return;
    }
    fs::remove(path);
    // What an earlier run left may have been the damaged part.
    if (resumed) continue;
    fail(ErrorCode::network, "{} arrived damaged: its checksum is {}, but should be {}", printable(file.name),
         found, file.etag);
  }
}

/// Weights take too long to hash again, unless there is reason to.
bool has_blob(const RepoCache& cache, const RemoteFile& file) {
  const fs::path blob = cache.blob(file.etag);
  if (size_on_disk(blob) != file.bytes) return false;
  const fs::path kind = fs::path(file.name).extension();
  return ((kind == ".safetensors" || kind == ".gguf") && ends_properly(blob, kind)) ||
         has_etag(blob, file.etag);
}

}  // namespace

int64_t bytes_to_download(const RepoCache& cache, const std::vector<RemoteFile>& files) {
  int64_t needed = 0;
  for (const RemoteFile& file : files) {
    if (size_on_disk(cache.blob(file.etag)) == file.bytes) continue;
    needed += std::max<int64_t>(0, file.bytes - size_on_disk(cache.partial_blob(file.etag)).value_or(0));
  }
  return needed;
}

void check_space(const RepoCache& cache, const std::vector<RemoteFile>& files) {
  const int64_t needed = bytes_to_download(cache, files);
  std::error_code unknown;
  const fs::space_info space = fs::space(cache.blobs(), unknown);
  // Some network file systems report no capacity at all.
  if (!unknown && space.capacity > 0 && space.available < static_cast<uintmax_t>(needed)) {
    fail(ErrorCode::io, "it needs {} of disk space, but {} has {} free", format_bytes(needed),
         cache.blobs().string(), format_bytes(static_cast<int64_t>(space.available)));
  }
}

void download(Remote& remote, const RepoCache& cache, const std::vector<RemoteFile>& files,
              const Monitor& monitor) {
  if (files.empty()) return;
  fs::create_directories(cache.blobs());
  check_space(cache, files);
  int64_t total = 0;
  for (const RemoteFile& file : files) total += file.bytes;

  int64_t before = 0;
  for (const RemoteFile& file : files) {
    const OnBytes on_bytes = [&](int64_t bytes) {
      report(monitor, {Progress::Stage::download, before + std::min(bytes, file.bytes), total, file.name});
    };
    const auto lock = cache.lock(file.etag, [&] {
      on_bytes(size_on_disk(cache.partial_blob(file.etag)).value_or(0));
      nap(monitor.cancel);
    });
    if (has_blob(cache, file)) {
      on_bytes(file.bytes);
    } else {
      fetch_blob(remote, cache, file, monitor, on_bytes);
    }
    cache.link(file.etag, remote.commit(), file.name);
    before += file.bytes;
  }
}

}  // namespace ingot
