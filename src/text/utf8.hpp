#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/text_checks.hpp"

namespace ingot {

/// Reads the character at `offset` and moves past it. An invalid byte reads as U+FFFD.
char32_t next_code_point(std::string_view text, size_t& offset);

/// Of a valid text.
size_t count_code_points(std::string_view text);

void append_utf8(std::string& text, char32_t code_point);

}  // namespace ingot
