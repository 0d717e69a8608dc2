#include "checkpoint/checkpoint_watch.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <tuple>

#include "base/fail.hpp"
#include "checkpoint/file.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

/// The kernel dates files by a clock that may tick as slowly as every 10 ms.
constexpr std::chrono::milliseconds kFileClockTick(20);

int64_t nanoseconds_of(const timespec& time) {
  // Wraps around for dates past 2262, which are only compared.
  return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
}

/// Pieces from all over a file, or all of a small one. Images of file systems may date every file alike.
std::string samples_of(const fs::path& path) {
  constexpr int64_t kSamples = 16;
  constexpr int64_t kSampleBytes = 4096;
  try {
    const File file(path, File::Mode::read);
    const int64_t size = file.size();
    const int64_t stride = std::max(size / kSamples, kSampleBytes);
    std::string samples;
    for (int64_t offset = 0; offset < size; offset += stride) {
      std::string sample(std::min(kSampleBytes, size - offset), '\0');
      file.read(offset, std::as_writable_bytes(std::span(sample)));
      samples += sample;
    }
    return samples;
  } catch (const Error&) {
    return {};  // Whoever needs the file says what is wrong with it.
  }
}

}  // namespace

bool CheckpointWatch::Stamp::has_contents_of(const Stamp& earlier) const {
  const auto contents = [](const Stamp& s) {
    return std::tie(s.device, s.inode, s.bytes, s.written_nanoseconds);
  };
  const auto attributes = [](const Stamp& s) { return std::tie(s.mode, s.owner, s.group, s.links); };
  return contents(*this) == contents(earlier) &&
         (changed_nanoseconds == earlier.changed_nanoseconds || attributes(*this) != attributes(earlier));
}

std::optional<CheckpointWatch::Stamp> CheckpointWatch::stamp_of(const fs::path& file) {
  struct stat status {};
  if (stat(file.c_str(), &status) != 0) return std::nullopt;
#ifdef __APPLE__
  const timespec written = status.st_mtimespec;
  const timespec changed = status.st_ctimespec;
#else
  const timespec written = status.st_mtim;
  const timespec changed = status.st_ctim;
#endif
  return Stamp{.device = static_cast<uint64_t>(status.st_dev),
               .inode = status.st_ino,
               .bytes = status.st_size,
               .written_nanoseconds = nanoseconds_of(written),
               .changed_nanoseconds = nanoseconds_of(changed),
               .mode = status.st_mode,
               .owner = status.st_uid,
               .group = status.st_gid,
               .links = status.st_nlink};
}

void CheckpointWatch::add(const fs::path& file) {
  if (stamps_.contains(file)) return;
  const std::optional<Stamp>& stamp = stamps_[file] = stamp_of(file);
  if (!stamp) return;
  // A second write within the tick of the last would leave the stamp as it is. So let that tick pass.
  const auto age = std::chrono::system_clock::now().time_since_epoch() -
                   std::chrono::nanoseconds(stamp->changed_nanoseconds);
  if (std::chrono::abs(age) < kFileClockTick) std::this_thread::sleep_for(kFileClockTick - age);
}

void CheckpointWatch::check_unchanged() const {
  for (const auto& [file, before] : stamps_) {
    const std::optional<Stamp> now = stamp_of(file);
    if (before && now ? now->has_contents_of(*before) : !before && !now) continue;
    fail(ErrorCode::io, "{} changed while the checkpoint was read: try again once nothing writes to it",
         file.string());
  }
}

std::string CheckpointWatch::fingerprint() const {
  std::string result;
  for (const auto& [file, stamp] : stamps_) {
    if (!stamp) continue;
    std::error_code unknown;
    // A device's number is left out, as it may change when the machine starts.
    result +=
        fmt::format("{} {} {} {} {} {}\n", file.filename().string(), fs::canonical(file, unknown).string(),
                    stamp->inode, stamp->bytes, stamp->written_nanoseconds, stamp->changed_nanoseconds);
    result += samples_of(file);
  }
  return result;
}

}  // namespace ingot
