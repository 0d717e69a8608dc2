#include "cli/chat/input.hpp"

#include <algorithm>
#include <cctype>
#include <cstdlib>

namespace ingot::cli {
namespace {

constexpr std::string_view white_space = " \t\n";

/// Pasted code and logs begin with "//", "/*" or a path, so several lines are a command only if they begin
/// with a slash and a plain word.
bool is_command(std::string_view text) {
  if (!text.starts_with('/') || text.starts_with("//")) return false;
  if (text.find('\n') == std::string_view::npos) return true;
  const std::string_view word = text.substr(1, text.find_first_of(white_space) - 1);
  return !word.empty() && std::ranges::all_of(word, [](uint8_t letter) { return std::isalpha(letter) != 0; });
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(white_space), text.size()));
  return text.substr(0, text.find_last_not_of(white_space) + 1);
}

Input parse_input(std::string_view text) {
  if (trimmed(text).empty()) return {};
  while (text.ends_with('\n')) text.remove_suffix(1);
  if (is_command(text)) {
    const size_t end = std::min(text.find_first_of(white_space), text.size());
    return {std::string(text.substr(0, end)), std::string(trimmed(text.substr(end)))};
  }
  const bool is_escaped = text.starts_with("//") && !text.starts_with("// ") && is_command(text.substr(1));
  return {.text = std::string(text.substr(is_escaped ? 1 : 0))};
}

std::pair<std::string, std::optional<Json>> parse_setting(std::string_view text) {
  if (text.starts_with("--")) text.remove_prefix(2);
  const size_t end = std::min(text.find_first_of(" \t\n="), text.size());
  std::string name(text.substr(0, end));
  std::ranges::replace(name, '-', '_');
  std::string_view rest = trimmed(text.substr(end));
  if (rest.starts_with('=')) rest = trimmed(rest.substr(1));
  const std::string value(rest);
  if (value.empty()) return {name, std::nullopt};
  if (value == "default") return {name, Json()};
  const bool is_json = value[0] == '{' || value[0] == '[' || Json::accept(value);
  if (is_json) return {name, read_json(value, name, {})};
  return {name, Json::accept("0" + value) ? read_json("0" + value, name, {}) : Json(value)};  // As in ".5".
}

std::filesystem::path parse_path(std::string text) {
  if (text.size() > 1 && (text[0] == '"' || text[0] == '\'') && text[0] == text.back()) {
    text = text.substr(1, text.size() - 2);
  } else if (std::error_code unreadable; !std::filesystem::exists(text, unreadable)) {
    std::erase(text, '\\');
  }
  const char* home = std::getenv("HOME");
  return text.starts_with("~/") && home != nullptr ? home + text.substr(1) : text;
}

}  // namespace ingot::cli
