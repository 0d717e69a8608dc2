#include "base/fail.hpp"

namespace ingot {

void report(const Monitor& monitor, const Progress& progress) {
  if (monitor.cancel.cancelled()) fail(ErrorCode::cancelled, "cancelled");
  if (monitor.on_progress) monitor.on_progress(progress);
}

std::string format_bytes(int64_t bytes) {
  const auto value = static_cast<double>(bytes);
  if (bytes >= (1 << 30)) return fmt::format("{:.2f} GiB", value / (1 << 30));
  if (bytes >= (1 << 20)) return fmt::format("{:.1f} MiB", value / (1 << 20));
  if (bytes >= (1 << 10)) return fmt::format("{:.1f} KiB", value / (1 << 10));
  return fmt::format("{} bytes", bytes);
}

}  // namespace ingot
