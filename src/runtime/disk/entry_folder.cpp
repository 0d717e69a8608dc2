#include "runtime/disk/entry_folder.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "base/fail.hpp"
#include "base/folder.hpp"
#include "checkpoint/file.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

constexpr const char* kOwnFolder = "ingot-prefixes";
constexpr const char* kLedger = "ledger";
constexpr const char* kUnfinished = "unfinished";
constexpr const char* kEntrySuffix = ".kv";
constexpr fs::perms kOwnerOnly = fs::perms::owner_read | fs::perms::owner_write;
constexpr int64_t kDiskBlockBytes = 4096;
/// A process that is suspended may hold the lock for ever.
constexpr std::chrono::seconds kLockPatience{2};

/// A count of bytes, and its complement, by which a damaged ledger shows.
using LedgerLine = std::array<int64_t, 2>;

Sha256 checksum_of(const Sha256& name, std::span<const std::byte> bytes) {
  return sha256_of({std::as_bytes(std::span(name)), bytes});
}

/// Returns 0, or the cause of the failure.
int make_private_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder.parent_path(), error);
  if (error) return error == std::errc::file_exists ? ENOTDIR : error.value();  // as for a broken link
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) return errno;
  return access(folder.c_str(), W_OK) == 0 ? 0 : errno;
}

}  // namespace

EntryFolder::EntryFolder(const fs::path& parent, int64_t most_bytes)
    : folder_(fs::absolute(parent) / kOwnFolder), most_bytes_(most_bytes) {
  const int cause = make_private_folder(folder_);
  if (cause == ENOSPC || cause == EDQUOT) return;  // Each write tries again.
  if (cause != 0) {
    fail(ErrorCode::io, "cannot keep the prefix cache in {}: {}", parent.string(),
         std::generic_category().message(cause));
  }
  check_private();
}

int64_t EntryFolder::file_bytes(int64_t entry_bytes) {
  return (entry_bytes + int64_t{sizeof(Sha256)} + kDiskBlockBytes - 1) / kDiskBlockBytes * kDiskBlockBytes;
}

bool EntryFolder::has(const Sha256& name) const {
  return access(file_of(name).c_str(), F_OK) == 0;
}

bool EntryFolder::set_date(const Sha256& name, Date date) const {
  std::error_code absent;
  fs::last_write_time(file_of(name), date, absent);
  return !absent;
}

bool EntryFolder::read(const Sha256& name, std::span<std::byte> bytes) const noexcept try {
  check_private();
  const File file(file_of(name), File::Mode::read);
  try {
    Sha256 checksum{};
    if (std::cmp_equal(file.size(), sizeof checksum + bytes.size())) {
      file.read(0, std::as_writable_bytes(std::span(checksum)));
      file.read(sizeof checksum, bytes);
      if (checksum == checksum_of(name, bytes)) return true;
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): what cannot be read is damaged too
  }
  fs::remove(file.path());
  return false;
} catch (const std::exception&) {
  return false;
}

template <class Change>
bool EntryFolder::under_lock(const Change& change) const noexcept try {
  if (make_private_folder(folder_) != 0) return false;  // The user may have removed it.
  check_private();
  const File ledger(folder_ / kLedger, File::Mode::update);
  fs::permissions(ledger.path(), kOwnerOnly);
  for (const auto end = std::chrono::steady_clock::now() + kLockPatience; !ledger.try_lock();) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  const fs::path unfinished = folder_ / kUnfinished;
  fs::remove(unfinished);
  try {
    change(ledger, unfinished);
  } catch (const std::exception&) {
    fs::remove(unfinished);
    throw;
  }
  return true;
} catch (const std::exception&) {
  return false;
}

bool EntryFolder::write(const Sha256& name, std::span<const std::byte> bytes, Date date) const noexcept try {
  const Sha256 checksum = checksum_of(name, bytes);
  return under_lock([&](const File& ledger, const fs::path& unfinished) {
    reserve(ledger, file_bytes(std::ssize(bytes)), /*recounts=*/false);
    const File file(unfinished, File::Mode::create);
    fs::permissions(unfinished, kOwnerOnly);
    file.write(0, std::as_bytes(std::span(checksum)));
    file.write(sizeof checksum, bytes);
    fs::last_write_time(unfinished, date);
    fs::rename(unfinished, file_of(name));
  });
} catch (const std::exception&) {
  return false;
}

void EntryFolder::tidy() const noexcept {
  under_lock(
      [&](const File& ledger, const fs::path& /*unfinished*/) { reserve(ledger, 0, /*recounts=*/true); });
}

fs::path EntryFolder::file_of(const Sha256& name) const {
  std::string digits;
  for (const uint32_t word : name) digits += fmt::format("{:08x}", word);
  return folder_ / (digits + kEntrySuffix);
}

/// Whoever can write an entry can change a reply, and whoever can read one learns of a prompt.
void EntryFolder::check_private() const {
  struct stat status {};
  if (lstat(folder_.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
      (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    fail(ErrorCode::io,
         "cannot keep the prefix cache in {}: it must be a folder, and not a link, that only this user can "
         "open (mode 700)",
         folder_.string());
  }
}

/// The ledger errs only on the high side: it is written first, and not told of files that others remove.
void EntryFolder::reserve(const File& ledger, int64_t bytes, bool recounts) const {
  LedgerLine line{};
  if (std::cmp_greater_equal(ledger.size(), sizeof line))
    ledger.read(0, std::as_writable_bytes(std::span(line)));
  const bool is_sound = line[0] == ~line[1] && line[0] >= 0;
  const bool has_room = !recounts && is_sound && line[0] <= most_bytes_ - bytes;
  const int64_t total = (has_room ? line[0] : remove_oldest(bytes)) + bytes;
  line = {total, ~total};
  ledger.write(0, std::as_bytes(std::span(line)));
}

int64_t EntryFolder::remove_oldest(int64_t room_for) const {
  std::vector<std::tuple<Date, int64_t, fs::path>> files;
  int64_t total = 0;
  for (const std::string& name : list_folder(folder_)) {
    if (!name.ends_with(kEntrySuffix)) continue;
    const fs::path file = folder_ / name;
    std::error_code gone;
    const auto size = static_cast<int64_t>(fs::file_size(file, gone));
    if (gone) continue;
    const int64_t bytes = file_bytes(size - int64_t{sizeof(Sha256)});
    files.emplace_back(fs::last_write_time(file, gone), bytes, file);
    total += bytes;
  }
  if (total + room_for <= most_bytes_) return total;
  // More go than must, so that the folder is not listed again for every file.
  std::sort(files.begin(), files.end());
  for (const auto& [date, bytes, file] : files) {
    if (total + room_for <= safe_bytes()) break;
    fs::remove(file);
    total -= bytes;
  }
  return total;
}

}  // namespace ingot
