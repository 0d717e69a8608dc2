#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace ingot::cli {

/// What was typed in earlier chats, a line of JSON for each entry. Chats that run side by side append to it.
/// A failure is told once, and ends only the keeping of history.
class HistoryFile {
 public:
  /// If not `wanted`, or with INGOT_NO_HISTORY, nothing is read or written.
  explicit HistoryFile(bool wanted);

  /// Oldest first. It also cuts a file that has grown too long.
  std::vector<std::string> load();
  void append(const std::string& text);

 private:
  void give_up(const std::exception& error);

  std::filesystem::path file_;  // Empty if none is kept.
  bool ends_in_mid_line_ = false;
};

}  // namespace ingot::cli
