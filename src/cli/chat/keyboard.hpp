#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "cli/interrupt.hpp"

namespace ingot::cli {

/// Reads the terminal at standard input. Each read gives nothing if the input ends or `interrupt` is
/// cancelled.
class Keyboard {
 public:
  static constexpr size_t longest_paste = size_t{4} << 20;

  /// Whether there is something to read, or the input has ended, within this time.
  bool wait(int milliseconds);
  std::optional<wchar_t> read_character(const Interrupt& interrupt);
  /// After an escape: whether that began a sequence, and was not the key alone.
  bool continues_sequence(const Interrupt& interrupt);
  /// Where the terminal itself edits lines. Without its end.
  std::optional<std::string> read_line(const Interrupt& interrupt);
  /// What follows the mark that begins a paste, with "\n" for each kind of line end. Nothing if it is too
  /// long.
  std::optional<std::string> read_paste(const Interrupt& interrupt);

 private:
  std::optional<char> read_byte(const Interrupt& interrupt);

  std::string buffer_;
  size_t taken_ = 0;
};

/// How often a wait looks for a signal, which another thread may have caught.
constexpr int signal_check_milliseconds = 200;

}  // namespace ingot::cli
