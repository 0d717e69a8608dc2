#include "cli/interrupt.hpp"

#include <unistd.h>

#include <atomic>
#include <ctime>
#include <thread>

#include "base/fail.hpp"
#include "cli/terminal_mode.hpp"

namespace ingot::cli {
namespace {

std::atomic<const CancelToken*> current_token = nullptr;
std::atomic<int> running_handlers = 0;
std::atomic<int> caught_signal = 0;
std::atomic<int64_t> caught_at_milliseconds = 0;

void on_signal(int number) {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const int64_t milliseconds = int64_t{now.tv_sec} * 1000 + now.tv_nsec / 1'000'000;
  // One signal often arrives twice, from the terminal and from a parent that passes it on.
  if (caught_signal.exchange(number) == 0) caught_at_milliseconds = milliseconds;
  if (number == SIGINT && milliseconds - caught_at_milliseconds >= 1000) {
    TerminalMode::restore();
    _exit(128 + number);
  }
  ++running_handlers;
  if (const CancelToken* token = current_token) token->cancel();
  --running_handlers;
}

}  // namespace

Interrupt::Interrupt() {
  caught_signal = 0;
  current_token = &token_;
  struct sigaction action {};
  action.sa_handler = on_signal;
  sigfillset(&action.sa_mask);
  for (size_t i = 0; i < signals.size(); ++i) {
    sigaction(signals[i], nullptr, &previous_[i]);
    // Under nohup, a hangup stays ignored.
    if (signals[i] != SIGHUP || previous_[i].sa_handler != SIG_IGN) sigaction(signals[i], &action, nullptr);
  }
}

Interrupt::~Interrupt() {
  for (size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &previous_[i], nullptr);
  current_token = nullptr;
  while (running_handlers > 0) std::this_thread::yield();  // On another thread, with the token in hand.
}

void Interrupt::check() const {
  if (token_.cancelled()) fail(ErrorCode::cancelled, "cancelled");
}

int Interrupt::caught() {
  return caught_signal;
}

}  // namespace ingot::cli
