#pragma once

#include <string_view>

namespace ingot {

constexpr size_t kLongestToolName = 200;
/// What ends a tool's name in one call syntax or another.
constexpr std::string_view kAfterToolName = " \t\r\n\"'\\<>{}[]()";

inline bool is_tool_name(std::string_view name) {
  return !name.empty() && name.size() <= kLongestToolName &&
         name.find_first_of(kAfterToolName) == std::string_view::npos;
}

}  // namespace ingot
