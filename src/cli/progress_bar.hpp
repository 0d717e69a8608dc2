#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "cli/console.hpp"
#include "cli/interrupt.hpp"
#include "ingot/progress.hpp"

namespace ingot::cli {

/// One line on standard error, if that is a terminal. It appears once work has taken a noticeable time.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  void show(const Progress& progress);
  void show(std::string_view label, int64_t done, int64_t total, std::string_view unit);
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  bool is_due();
  void draw(std::string_view label, int64_t done, int64_t total, std::string_view amount);

  Clock::time_point next_draw_ = Clock::now() + std::chrono::milliseconds(200);
  bool visible_ = false;
  std::string announced_;  // The last download named, where there is no terminal.
};

/// Calls `work(monitor)` with a progress bar, and with Ctrl-C cancelling it. `print` gets its notices.
template <class Work>
auto monitored(Work work, void (*print)(std::string_view) = print_note) {
  const Interrupt interrupt;
  ProgressBar bar;
  const auto print_above = [&](std::string_view notice) {
    bar.clear();
    print(notice);
  };
  auto result = work(Monitor{.on_progress = [&](const Progress& progress) { bar.show(progress); },
                             .cancel = interrupt.token(),
                             .on_notice = print_above});
  interrupt.check();
  return result;
}

}  // namespace ingot::cli
