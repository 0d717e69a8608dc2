#pragma once

#include <memory>
#include <string>

namespace ingot::cli {

/// Reads lines from the terminal, with editing and a history, through libedit. It draws on standard error.
class LineEditor {
 public:
  enum class Outcome { line, discarded, end };

  LineEditor();
  ~LineEditor();

  /// Sets `line`, without its end. Ctrl-C discards it, and Ctrl-D is the end.
  Outcome read(const std::string& prompt, std::string& line);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ingot::cli
