#include "cli/terminal_mode.hpp"

#include <termios.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <string_view>

namespace ingot::cli {
namespace {

termios original_modes;
std::atomic<bool> is_changed = false;
std::atomic<bool> is_chat = false;
std::atomic<bool> takes_control_keys = false;
std::atomic<bool> marks_pastes = false;
std::atomic<int> resumption_count = 0;

bool is_in_foreground() {
  const pid_t foreground = tcgetpgrp(STDIN_FILENO);
  return foreground <= 0 || foreground == getpgrp();
}

/// A job in the background would be stopped for changing the modes.
bool may_change_modes() {
  return is_changed && is_in_foreground();
}

void send_sequence(std::string_view sequence) {
  [[maybe_unused]] const ssize_t ignored = write(STDERR_FILENO, sequence.data(), sequence.size());
}

void apply_modes() {
  if (!may_change_modes()) return;
  termios modes = original_modes;
  modes.c_lflag &= ~(ECHO | ECHONL);
  if (is_chat) {
    modes.c_lflag &= ~(ICANON | IEXTEN);
    modes.c_lflag |= NOFLSH;  // Or Ctrl-C would drop what a slow terminal has yet to read.
    modes.c_iflag &= ~(ICRNL | INLCR | IGNCR);
    modes.c_cc[VMIN] = 1;
    modes.c_cc[VTIME] = 0;
  }
  if (takes_control_keys) {
    modes.c_lflag &= ~ISIG;
    modes.c_iflag &= ~IXON;
  }
  tcsetattr(STDIN_FILENO, TCSANOW, &modes);
}

/// Does what the signal would have done, with the terminal as it was found.
void on_terminal_signal(int number) {
  const int saved_errno = errno;
  if (number != SIGCONT) {
    TerminalMode::restore();
    struct sigaction plain {};
    struct sigaction ours {};
    plain.sa_handler = SIG_DFL;
    sigaction(number, &plain, &ours);
    raise(number);
    sigaction(number, &ours, nullptr);
  } else {
    ++resumption_count;
  }
  apply_modes();
  if (marks_pastes && may_change_modes()) TerminalMode::mark_pastes();
  errno = saved_errno;
}

}  // namespace

TerminalMode::TerminalMode(Use use) {
  is_chat = use == Use::chat;
  // In the background, the modes are those of the shell's own editor. A chat stops here until it is in front.
  if (is_chat) tcdrain(STDIN_FILENO);
  is_changed = is_in_foreground() && tcgetattr(STDIN_FILENO, &original_modes) == 0;
  for (size_t i = 0; i < signals.size(); ++i) {
    struct sigaction action {};
    action.sa_handler = signals[i] == SIGINT && is_chat ? SIG_IGN : on_terminal_signal;
    action.sa_flags = SA_NODEFER | SA_RESTART;
    sigaction(signals[i], nullptr, &previous_[i]);
    if (previous_[i].sa_handler != SIG_IGN) sigaction(signals[i], &action, nullptr);
  }
  apply_modes();
}

TerminalMode::~TerminalMode() {
  restore();
  is_changed = takes_control_keys = marks_pastes = false;
  for (size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &previous_[i], nullptr);
}

void TerminalMode::take_control_keys(bool take) {
  takes_control_keys = take;
  apply_modes();
}

void TerminalMode::mark_pastes() {
  marks_pastes = true;
  send_sequence("\x1B[?2004h");
}

int TerminalMode::resumptions() {
  return resumption_count;
}

void TerminalMode::restore() {
  if (!may_change_modes()) return;
  if (is_chat) tcflush(STDIN_FILENO, TCIFLUSH);  // What was typed for the chat must not reach the shell.
  if (marks_pastes) send_sequence("\x1B[?2004l");
  tcsetattr(STDIN_FILENO, TCSANOW, &original_modes);
}

}  // namespace ingot::cli
