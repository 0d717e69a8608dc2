#include "cli/chat/history_file.hpp"

#include <cstdint>
#include <cstdlib>
#include <sstream>
#include <utility>

#include "base/files.hpp"
#include "base/json.hpp"
#include "cli/chat/private_file.hpp"
#include "cli/console.hpp"

namespace ingot::cli {
namespace {

constexpr int history_version = 1;
constexpr size_t kept_entries = 1000;
constexpr size_t longest_entry = size_t{64} << 10;

std::filesystem::path state_folder() {
  const auto folder_in = [](const char* name) {
    const char* value = std::getenv(name);
    return std::filesystem::path(value != nullptr && *value == '/' ? value : "");  // XDG ignores others.
  };
  if (!folder_in("XDG_STATE_HOME").empty()) return folder_in("XDG_STATE_HOME");
  return folder_in("HOME").empty() ? "" : folder_in("HOME") / ".local/state";
}

/// Nothing for a line that is damaged, or that a later release wrote.
std::optional<std::string> read_entry(const std::string& line) {
  try {
    const Json entry = read_json(line, "", {});
    const Json* version = find_member(entry, "version");
    const Json* text = find_member(entry, "text");
    if (version == nullptr || *version != history_version || text == nullptr || !text->is_string()) return {};
    return text->get<std::string>();
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

HistoryFile::HistoryFile(bool wanted) {
  const std::filesystem::path folder = state_folder();
  if (wanted && !is_set_in_environment("INGOT_NO_HISTORY") && !folder.empty())
    file_ = folder / "ingot/history.jsonl";
}

std::vector<std::string> HistoryFile::load() {
  std::vector<std::string> entries;
  if (std::error_code absent; !std::filesystem::is_regular_file(file_, absent)) return entries;
  try {
    const std::string text = read_text_file(file_);
    ends_in_mid_line_ = !text.empty() && !text.ends_with('\n');
    std::vector<std::string> lines;
    std::istringstream stream(text);
    for (std::string line; std::getline(stream, line);) lines.push_back(line);
    std::string kept;
    for (size_t i = lines.size() - std::min(lines.size(), kept_entries); i < lines.size(); ++i) {
      kept += lines[i] + "\n";
      if (std::optional<std::string> entry = read_entry(lines[i])) entries.push_back(std::move(*entry));
    }
    if (lines.size() > kept_entries) replace_file(file_, kept);
  } catch (const Error& error) {
    give_up(error);
  }
  return entries;
}

void HistoryFile::append(const std::string& text) {
  if (file_.empty() || text.size() > longest_entry) return;
  try {
    make_private_folder(file_.parent_path());
    const std::string line = dump({{"version", history_version}, {"text", text}}) + "\n";
    append_to_file(file_, std::exchange(ends_in_mid_line_, false) ? "\n" + line : line);
  } catch (const Error& error) {
    give_up(error);
  }
}

void HistoryFile::give_up(const std::exception& error) {
  print_note(std::string("the history is not kept: ") + error.what());
  file_.clear();
}

}  // namespace ingot::cli
