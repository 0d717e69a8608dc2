#pragma once

#include <memory>
#include <string>
#include <vector>

namespace ingot::cli {

/// Reads messages of any number of lines from the terminal, and draws on standard error. libedit has the keys
/// and the text. Its own display cannot follow the cursor through a text that is taller than the screen, so
/// the drawing is done here.
class LineEditor {
 public:
  enum class Outcome { entered, discarded, end };

  /// `history` is oldest first. Tab completes `commands`.
  LineEditor(const std::vector<std::string>& history, std::vector<std::string> commands);
  ~LineEditor();

  /// Sets `text`. Ctrl-C discards it, and Ctrl-D is the end. The prompt has two characters or more.
  Outcome read(const std::string& prompt, std::string& text);
  /// For the arrow keys to bring back.
  void remember(const std::string& text);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace ingot::cli
