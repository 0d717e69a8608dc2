// Where a text is wrong, in words for whoever must mend it.
#pragma once

#include <string>
#include <string_view>

namespace ingot {

/// The offset of the first byte that is not part of a valid character, or `npos`.
size_t find_invalid_utf8(std::string_view text);

/// "line 2, column 7". Both count from 1, and columns count characters.
std::string describe_place(std::string_view text, size_t offset);
/// For a text whose first invalid byte is at `offset`.
std::string describe_invalid_utf8(std::string_view text, size_t offset);
/// For JSON that cannot be read past `offset`. It says so if the encoding is the cause.
std::string describe_invalid_json(std::string_view text, size_t offset);

}  // namespace ingot
