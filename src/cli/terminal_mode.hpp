#pragma once

#include <array>
#include <csignal>

namespace ingot::cli {

/// While it lives, the terminal at standard input echoes nothing, since that would move the cursor under rows
/// that are being drawn. The terminal is restored for Ctrl-Z, and when a signal ends the process. Only one
/// may live at a time, and it must be older than any `Interrupt`.
class TerminalMode {
 public:
  enum class Use {
    reply,  // Keys wait for whoever reads the terminal next.
    chat,   // Keys can be read one by one, and Ctrl-C does nothing outside an `Interrupt`.
  };

  explicit TerminalMode(Use use);
  TerminalMode(const TerminalMode&) = delete;
  TerminalMode& operator=(const TerminalMode&) = delete;
  ~TerminalMode();

  /// In a chat: whether Ctrl-C and Ctrl-Z are keys, in their place among the others, and not signals.
  static void take_control_keys(bool take);
  /// Asks the terminal to mark where a paste begins and ends, until it is restored.
  static void mark_pastes();
  /// How often the process has gone on after a stop. The shell has then written to the screen.
  static int resumptions();
  /// Safe in a signal handler, and if none lives.
  static void restore();

 private:
  static constexpr std::array<int, 6> signals = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGCONT};

  std::array<struct sigaction, signals.size()> previous_{};
};

}  // namespace ingot::cli
