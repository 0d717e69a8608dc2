#include "cli/progress_bar.hpp"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "cli/console.hpp"

namespace ingot::cli {
namespace {

std::string label_of(const Progress& progress) {
  if (progress.stage == Progress::Stage::download) return "downloading " + printable(progress.item);
  return progress.stage == Progress::Stage::quantize ? "quantizing" : "loading";
}

}  // namespace

void ProgressBar::show(const Progress& progress) {
  if (progress.stage == Progress::Stage::prefill)
    return show("reading the prompt", progress.done, progress.total, "tokens");
  if (progress.stage == Progress::Stage::download && progress.item != announced_) {
    announced_ = progress.item;
    if (!announced_.empty() && !can_draw_progress()) print_note(label_of(progress));
  }
  if (!is_due()) return;
  draw(label_of(progress), progress.done, progress.total,
       format_bytes(progress.done) + " of " + format_bytes(progress.total));
}

void ProgressBar::show(std::string_view label, int64_t done, int64_t total, std::string_view unit) {
  if (is_due()) draw(label, done, total, fmt::format("{} of {} {}", done, total, unit));
}

void ProgressBar::clear() {
  if (std::exchange(visible_, false)) write_diagnostic("\r\x1b[K");
}

bool ProgressBar::is_due() {
  const auto now = Clock::now();
  if (now < next_draw_) return false;
  next_draw_ = now + std::chrono::milliseconds(100);
  return can_draw_progress();
}

void ProgressBar::draw(std::string_view label, int64_t done, int64_t total, std::string_view amount) {
  constexpr size_t width = 20;
  const size_t percent = total > 0 ? std::clamp<int64_t>(100 * done / total, 0, 100) : 0;
  std::string line = fmt::format("[{:<{}}] {:3}%  {}  {}", std::string(percent * width / 100, '='), width,
                                 percent, amount, label);
  // A line that wraps cannot be redrawn.
  line.resize(std::min<size_t>(line.size(), screen_of(STDERR_FILENO).columns - 1));
  write_diagnostic("\r" + line + "\x1b[K");
  visible_ = true;
}

}  // namespace ingot::cli
