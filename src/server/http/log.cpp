#include "server/http/log.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <ctime>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

namespace ingot::server {
namespace {

constexpr size_t max_message_bytes = 1000;
constexpr size_t max_unwritten_bytes = size_t{1} << 20;

/// Spells out, byte by byte, what could end a line, drive a terminal or reorder text, and what is not UTF-8.
std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    utf8proc_int32_t code = 0;
    const auto size =
        utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
    const auto kind = size > 0 ? utf8proc_category(code) : UTF8PROC_CATEGORY_CC;
    const std::string_view bytes = text.substr(0, size > 0 ? size : 1);
    text.remove_prefix(bytes.size());
    if (kind != UTF8PROC_CATEGORY_CC && kind != UTF8PROC_CATEGORY_CF && kind != UTF8PROC_CATEGORY_ZL &&
        kind != UTF8PROC_CATEGORY_ZP) {
      result += bytes;
      continue;
    }
    for (const char byte : bytes) result += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
  }
  return result;
}

std::string make_line(std::string_view level, std::string_view message) {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  std::tm local{};
  std::array<char, 32> time{};
  std::strftime(time.data(), time.size(), "%F %T", localtime_r(&now.tv_sec, &local));
  return fmt::format("{}.{:03} {} {}\n", time.data(), now.tv_nsec / 1'000'000, level,
                     printable(message.substr(0, max_message_bytes)));
}

/// Returns how many lines could not be written.
size_t write_lines(std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = write(STDERR_FILENO, text.data(), text.size());
    if (count > 0) {
      text.remove_prefix(count);
    } else if (count < 0 && (errno == EAGAIN || errno == EINTR)) {
      pollfd stream{.fd = STDERR_FILENO, .events = POLLOUT, .revents = 0};
      poll(&stream, 1, -1);
    } else {
      break;
    }
  }
  return std::ranges::count(text, '\n');
}

/// Its thread may be stuck in a write for ever, so it is neither joined nor destroyed.
class Log {
 public:
  static Log& instance() {
    static Log& log = *start();
    return log;
  }

  void add(std::string_view line) {
    const std::lock_guard lock(mutex_);
    if (waiting_.size() >= max_unwritten_bytes) {
      ++dropped_;
      return;
    }
    if (dropped_ > 0) waiting_ += make_line("warning", fmt::format("the log lost {} lines", dropped_));
    dropped_ = 0;
    waiting_ += line;
    changed_.notify_all();
  }

 private:
  static Log* start() {
    auto log = std::make_unique<Log>();
    std::thread(&Log::run, log.get()).detach();
    std::atexit([] { instance().flush(); });
    return log.release();
  }

  [[noreturn]] void run() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [&] { return !waiting_.empty(); });
      writing_.swap(waiting_);
      lock.unlock();
      const size_t lost = write_lines(writing_);
      lock.lock();
      dropped_ += lost;
      writing_.clear();
      changed_.notify_all();
    }
  }

  void flush() {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, std::chrono::seconds(1), [&] { return waiting_.empty() && writing_.empty(); });
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::string waiting_;
  std::string writing_;
  size_t dropped_ = 0;
};

void log(std::string_view level, std::string_view message) noexcept {
  try {
    Log::instance().add(make_line(level, message));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): there is nowhere to report it
  }
}

}  // namespace

void log_info(std::string_view message) noexcept {
  log("info", message);
}

void log_warning(std::string_view message) noexcept {
  log("warning", message);
}

}  // namespace ingot::server
