#pragma once

#include <algorithm>
#include <string_view>
#include <utility>

namespace ingot {

/// The two parts of an input, around a line of "====".
inline std::pair<std::string_view, std::string_view> split_sections(std::string_view input) {
  constexpr std::string_view separator = "\n====\n";
  const size_t at = std::min(input.find(separator), input.size());
  return {input.substr(0, at), input.substr(std::min(at + separator.size(), input.size()))};
}

}  // namespace ingot
