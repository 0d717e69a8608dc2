#include "checkpoint/export/staged_folder.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <vector>

#include "base/fail.hpp"
#include "base/folder.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

/// No folder can be renamed to one, which is better learnt before the work than after it.
bool is_mount_point(const fs::path& folder) {
  struct stat own {};
  struct stat parent {};
  return stat(folder.c_str(), &own) == 0 && stat(folder.parent_path().c_str(), &parent) == 0 &&
         own.st_dev != parent.st_dev;
}

}  // namespace

StagedFolder::StagedFolder(const fs::path& target) {
  if (target.empty()) fail(ErrorCode::invalid_argument, "the name of the output folder is empty");
  try {
    target_ = fs::weakly_canonical(fs::absolute(target));
    if (!target_.has_filename()) target_ = target_.parent_path();
    if (fs::exists(fs::symlink_status(target_)) && !(fs::is_directory(target_) && fs::is_empty(target_))) {
      fail(ErrorCode::invalid_argument, "{} already exists and is not an empty folder", target.string());
    }
    if (is_mount_point(target_)) {
      fail(ErrorCode::invalid_argument, "{} is a mount point: name a folder inside it", target.string());
    }
    path_ = target_.parent_path() / ("." + target_.filename().string() + ".ingot-partial");
    fs::create_directories(path_);
    lock_.emplace(path_, File::Mode::folder);
    if (!lock_->try_lock()) fail(ErrorCode::io, "another process is writing {}", target.string());
    empty_folder(path_);
  } catch (const fs::filesystem_error& error) {
    fail(ErrorCode::io, "cannot create {}: {}", target.string(), error.code().message());
  }
}

StagedFolder::~StagedFolder() {
  if (!lock_) return;
  try {
    empty_folder(path_);
    fs::remove(path_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next run removes what is left
  }
}

File StagedFolder::create(const fs::path& name) const {
  std::error_code ignored;  // Creating the file fails too, with a better message.
  fs::create_directories((path_ / name).parent_path(), ignored);
  return {path_ / name, File::Mode::create};
}

void StagedFolder::write(const fs::path& name, std::string_view contents) const {
  const File file = create(name);
  file.write(0, std::as_bytes(std::span(contents)));
  file.sync();
}

void StagedFolder::copy(const fs::path& name, const File& source, const CancelToken& cancel) const {
  constexpr int64_t kPieceBytes = 4 << 20;
  const File file = create(name);
  const int64_t size = source.size();
  std::vector<std::byte> piece;
  for (int64_t offset = 0; offset < size; offset += kPieceBytes) {
    if (cancel.cancelled()) fail(ErrorCode::cancelled, "cancelled");
    piece.resize(std::min(kPieceBytes, size - offset));
    source.read(offset, piece);
    file.write(offset, piece);
  }
  file.sync();
}

void StagedFolder::commit() {
  lock_->sync();
  std::error_code error;
  fs::rename(path_, target_, error);
  if (error) fail(ErrorCode::io, "cannot create {}: {}", target_.string(), error.message());
  lock_.reset();
}

}  // namespace ingot
