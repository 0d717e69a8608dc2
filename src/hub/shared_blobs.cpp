#include "hub/shared_blobs.hpp"

#include <sstream>

#include "base/fail.hpp"
#include "base/files.hpp"
#include "checkpoint/file.hpp"
#include "hub/model_id.hpp"
#include "hub/retry.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxRefsBytes = size_t{64} << 20;

bool is_plain_file(const fs::path& path) {
  return fs::is_regular_file(fs::symlink_status(path));
}

std::unique_ptr<File> lock_entry(const fs::path& blob, const CancelToken& cancel) {
  const fs::path path = blob.string() + ".lock";
  if (fs::is_symlink(path)) fail(ErrorCode::io, "{} is a link", path.string());
  for (;; nap(cancel)) {
    auto file = std::make_unique<File>(path, File::Mode::update);
    std::error_code not_ours;  // Every user of the cache takes the same lock.
    fs::permissions(path, fs::perms::group_write | fs::perms::others_write, fs::perm_options::add, not_ours);
    if (file->try_lock()) return file;
  }
}

/// The list is only a hint, as links are removed without it.
bool has_listed_link(const fs::path& cache, const fs::path& blob) {
  std::istringstream lines(read_checkpoint_file(blob.string() + ".refs", kMaxRefsBytes));
  for (std::string line; std::getline(lines, line);) {
    if (next_hop(cache / line) == blob) return true;
  }
  return false;
}

}  // namespace

fs::path next_hop(const fs::path& link) {
  if (!fs::is_symlink(link)) return {};
  fs::path target = link.parent_path() / fs::read_symlink(link);
  if (!target.has_filename()) target = target.parent_path();
  return (fs::weakly_canonical(target.parent_path()) / target.filename()).lexically_normal();
}

bool is_shared_blob(const fs::path& cache, const fs::path& file) {
  const std::string hash = file.filename().string();
  const fs::path marker = cache / "blobs/.huggingface-shared-blobs";
  return is_sha256(hash) && file == cache / "blobs" / hash.substr(0, 2) / hash && is_plain_file(file) &&
         is_plain_file(marker) && read_file(marker, 16) == "1\n";
}

std::optional<int64_t> sweep_shared_blob(const fs::path& cache, const fs::path& blob,
                                         const Monitor& monitor) {
  try {
    const std::unique_ptr<File> held = lock_entry(blob, monitor.cancel);
    if (!is_plain_file(blob) || has_listed_link(cache, blob)) return std::nullopt;
    const auto bytes = static_cast<int64_t>(fs::file_size(blob));
    fs::remove(blob);
    fs::remove(blob.string() + ".refs");
    return bytes;
  } catch (const std::runtime_error& error) {
    if (monitor.cancel.cancelled()) throw;
    notify(monitor, "{} is kept, as another model may use it: {}", blob.string(), error.what());
    return std::nullopt;
  }
}

}  // namespace ingot
