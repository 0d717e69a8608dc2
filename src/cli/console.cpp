#include "cli/console.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <system_error>

#include "base/fail.hpp"
#include "base/files.hpp"
#include "base/json.hpp"
#include "base/text_checks.hpp"

namespace ingot::cli {
namespace {

bool wait_for(int stream, short event, int milliseconds) {
  pollfd request{stream, event, 0};
  return poll(&request, 1, milliseconds) > 0;
}

/// After a failed call. A parent process may have made the stream non-blocking.
bool should_retry(int stream, short event) {
  if (errno != EAGAIN) return errno == EINTR;
  wait_for(stream, event, -1);
  return true;
}

bool can_redraw(int stream) {
  const char* terminal = std::getenv("TERM");
  return isatty(stream) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

}  // namespace

void prepare_streams() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // `open` takes the lowest free number. Reading this gives nothing, and writing fails.
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

bool input_is_terminal() {
  return isatty(STDIN_FILENO) != 0;
}

bool output_is_terminal() {
  return isatty(STDOUT_FILENO) != 0;
}

bool can_draw_progress() {
  return can_redraw(STDERR_FILENO);
}

bool can_draw_output() {
  return can_redraw(STDOUT_FILENO);
}

Screen screen_of(int stream) {
  Screen screen{.styled = !is_set_in_environment("NO_COLOR")};
  if (winsize size{}; ioctl(stream, TIOCGWINSZ, &size) == 0) {
    if (size.ws_col > 0) screen.columns = size.ws_col;
    if (size.ws_row > 0) screen.rows = size.ws_row;
  }
  return screen;
}

bool is_set_in_environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0';
}

std::string checked_utf8(std::string text, std::string_view source) {
  if (const size_t at = find_invalid_utf8(text); at != std::string::npos)
    fail(ErrorCode::invalid_argument, "{}: {}", source, describe_invalid_utf8(text, at));
  return text;
}

std::string read_input() {
  constexpr size_t max_bytes = size_t{1} << 28;
  std::string text;
  std::array<char, 65536> block{};
  while (const ssize_t count = read(STDIN_FILENO, block.data(), block.size())) {
    if (count > 0) {
      text.append(block.data(), count);
    } else if (!should_retry(STDIN_FILENO, POLLIN)) {
      fail(ErrorCode::io, "cannot read standard input: {}", std::generic_category().message(errno));
    }
    if (text.size() > max_bytes)
      fail(ErrorCode::invalid_argument, "standard input has more than {}", format_bytes(max_bytes));
  }
  return checked_utf8(std::move(text), "standard input");
}

std::string read_text_input() {
  std::string text = read_input();
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

std::string read_text(const std::string& file) {
  return file == "-" ? read_text_input() : checked_utf8(read_text_file(file), file);
}

std::string read_json_text(const std::string& file) {
  std::string text = read_text(file);
  if (!Json::accept(text)) read_json(text, file == "-" ? "standard input" : file, {});  // It throws.
  return text;
}

bool wait_for_input(int milliseconds) {
  return wait_for(STDIN_FILENO, POLLIN, milliseconds);
}

bool write_all(int stream, std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = write(stream, text.data(), text.size());
    if (count >= 0) {
      text.remove_prefix(count);
    } else if (!should_retry(stream, POLLOUT)) {
      return false;
    }
  }
  return true;
}

void write_output(std::string_view text) {
  if (write_all(STDOUT_FILENO, text)) return;
  if (errno == EPIPE) throw OutputClosed();
  fail(ErrorCode::io, "cannot write to standard output: {}", std::generic_category().message(errno));
}

void write_json(const Json& value) {
  write_output(dump(value) + "\n");
}

void write_diagnostic(std::string_view text) {
  write_all(STDERR_FILENO, text);
}

void print_note(std::string_view message) {
  write_diagnostic("ingot: " + printable(message) + "\n");
}

void print_error(std::string_view message) {
  print_note("error: " + std::string(message));
}

std::string dimmed(std::string_view text) {
  const bool styled = can_draw_progress() && screen_of(STDERR_FILENO).styled;
  return styled ? "\x1B[2m" + printable(text) + "\x1B[22m" : printable(text);
}

}  // namespace ingot::cli
