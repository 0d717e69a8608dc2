#include "cli/chat/keyboard.hpp"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <utility>

#include "cli/console.hpp"

namespace ingot::cli {

bool Keyboard::wait(int milliseconds) {
  return taken_ < buffer_.size() || wait_for_input(milliseconds);
}

std::optional<char> Keyboard::read_byte(const Interrupt& interrupt) {
  while (taken_ == buffer_.size()) {
    const bool ready = wait(signal_check_milliseconds);
    if (interrupt.token().cancelled()) return std::nullopt;
    if (!ready) continue;
    buffer_.resize(4096);
    const ssize_t count = read(STDIN_FILENO, buffer_.data(), buffer_.size());
    const bool ended = count == 0 || (count < 0 && errno != EINTR && errno != EAGAIN);
    buffer_.resize(std::max<ssize_t>(count, 0));
    taken_ = 0;
    if (ended) return std::nullopt;
  }
  return buffer_[taken_++];
}

std::optional<wchar_t> Keyboard::read_character(const Interrupt& interrupt) {
  const std::optional<char> first = read_byte(interrupt);
  if (!first) return std::nullopt;
  std::string bytes(1, *first);
  while (std::ssize(bytes) < std::countl_one(static_cast<uint8_t>(*first))) {
    const std::optional<char> next = read_byte(interrupt);
    if (!next) return std::nullopt;
    if ((*next & 0xC0) != 0x80) {
      --taken_;
      break;
    }
    bytes += *next;
  }
  return to_wide(bytes).front();
}

bool Keyboard::continues_sequence(const Interrupt& interrupt) {
  constexpr int longest_gap_milliseconds = 25;
  const std::optional<char> next = wait(longest_gap_milliseconds) ? read_byte(interrupt) : std::nullopt;
  if (next) --taken_;
  return next == '[' || next == 'O' || next == '\r';
}

std::optional<std::string> Keyboard::read_line(const Interrupt& interrupt) {
  std::string line;
  while (const std::optional<char> byte = read_byte(interrupt)) {
    if (*byte == '\n') return to_utf8(to_wide(line));
    line += *byte;
  }
  return std::nullopt;
}

std::optional<std::string> Keyboard::read_paste(const Interrupt& interrupt) {
  constexpr std::string_view end_mark = "\x1B[201~";
  std::string text;
  bool too_long = false;
  char last = 0;
  while (const std::optional<char> byte = read_byte(interrupt)) {
    const char previous = std::exchange(last, *byte);
    // Should the end never come, Ctrl-C stands for it.
    if (*byte == '\x03' && !wait(signal_check_milliseconds)) break;
    if (*byte == '\0' || (*byte == '\n' && previous == '\r')) continue;
    text += *byte == '\r' ? '\n' : *byte;
    if (text.ends_with(end_mark)) {
      text.resize(text.size() - end_mark.size());
      break;
    }
    if (text.size() < longest_paste + end_mark.size()) continue;
    too_long = true;
    text.erase(0, longest_paste);
  }
  return too_long ? std::nullopt : std::optional(text);
}

}  // namespace ingot::cli
