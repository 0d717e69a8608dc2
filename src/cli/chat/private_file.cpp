#include "cli/chat/private_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "base/fail.hpp"
#include "cli/console.hpp"

namespace ingot::cli {
namespace {

[[noreturn]] void fail_to_write(const std::filesystem::path& file, int cause) {
  fail(ErrorCode::io, "cannot write {}: {}", file.string(), std::generic_category().message(cause));
}

/// Closes the file. Returns the cause of the first failure, or 0.
int finish_writing(int descriptor, bool written) {
  const int cause = written ? 0 : errno;
  return close(descriptor) != 0 && written ? errno : cause;
}

}  // namespace

void replace_file(const std::filesystem::path& file, std::string_view text) {
  std::error_code error;
  const std::filesystem::path target = std::filesystem::weakly_canonical(file, error);
  if (error) fail_to_write(file, error.value());
  struct stat old {};
  const bool exists = stat(target.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode))
    fail(ErrorCode::io, "cannot write {}: not a regular file", file.string());
  if (exists && access(target.c_str(), W_OK) != 0) fail_to_write(file, errno);

  std::string draft = (target.parent_path() / ".ingot-XXXXXX").string();
  const int descriptor = mkstemp(draft.data());
  if (descriptor < 0) fail_to_write(file, errno);
  if (exists) fchmod(descriptor, old.st_mode & 0777);  // Some file systems have no permissions.
  int cause = finish_writing(descriptor, write_all(descriptor, text) && fsync(descriptor) == 0);
  if (cause == 0 && std::rename(draft.c_str(), target.c_str()) != 0) cause = errno;
  if (cause == 0) return;
  unlink(draft.c_str());
  fail_to_write(file, cause);
}

void append_to_file(const std::filesystem::path& file, std::string_view text) {
  const int descriptor = open(file.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK, 0600);
  if (descriptor < 0) fail_to_write(file, errno);
  struct stat status {};
  // It may be a link to /dev/null.
  const bool is_private =
      fstat(descriptor, &status) == 0 &&
      (!S_ISREG(status.st_mode) || (status.st_mode & 077) == 0 || fchmod(descriptor, 0600) == 0);
  if (const int cause = finish_writing(descriptor, is_private && write_all(descriptor, text)))
    fail_to_write(file, cause);
}

void make_private_folder(const std::filesystem::path& folder) {
  std::filesystem::path made;
  for (const std::filesystem::path& part : folder) {
    made /= part;
    if (access(made.c_str(), F_OK) != 0 && mkdir(made.c_str(), 0700) != 0 && errno != EEXIST)
      fail_to_write(made, errno);
  }
}

}  // namespace ingot::cli
