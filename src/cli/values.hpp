// Setters for the kinds of value that options take. Each keeps a reference to its target.
#pragma once

#include <climits>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "base/fail.hpp"
#include "cli/command.hpp"

namespace ingot::cli {

int parse_integer(const std::string& text, int least, int most);
/// A negative number wraps around.
uint64_t parse_seed(const std::string& text);
float parse_real(const std::string& text);
/// Bytes, with an optional binary unit: "512M", "1.5GiB".
int64_t parse_size(const std::string& text);

inline Setter flag(bool& target) {
  return [&target](const std::string& /*value*/) { target = true; };
}

template <class Target>
Setter text(Target& target) {
  return [&target](const std::string& value) { target = value; };
}

template <class Target>
Setter integer(Target& target, int least, int most = INT_MAX) {
  return [&target, least, most](const std::string& value) { target = parse_integer(value, least, most); };
}

template <class Target>
Setter real(Target& target) {
  return [&target](const std::string& value) { target = parse_real(value); };
}

/// An option that takes one of a few words.
template <class Target>
Option choice(std::string name, std::string help, Target& target,
              std::vector<std::pair<std::string, Target>> choices) {
  std::string words;
  for (const auto& entry : choices) words += (words.empty() ? "" : "|") + entry.first;
  const auto set = [&target, words, choices = std::move(choices)](const std::string& value) {
    for (const auto& [word, meaning] : choices) {
      if (word != value) continue;
      target = meaning;
      return;
    }
    fail(ErrorCode::invalid_argument, "expected {}, found '{}'", words, value);
  };
  return {std::move(name), words, std::move(help), set};
}

/// Removes the first line from `text`, with its end, which may be that of any system.
std::string_view take_line(std::string_view& text);

}  // namespace ingot::cli
