#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "text/jinja/value.hpp"

// The operations of Python's `str`. Counts and indices are in characters, and offsets in bytes.
namespace ingot::jinja {

constexpr size_t npos = std::string_view::npos;

enum class Side { left, right, both };
enum class Case { lower, upper, capitalized, title };

bool is_space(char32_t character);
bool is_letter(char32_t character);
bool is_digit(char32_t character);
bool is_printable(char32_t character);
/// Whether there is a character, and all pass `test`.
bool consists_of(const Text& text, bool (*test)(char32_t));
/// Whether there is a cased letter, and all such are in this case: lower or upper.
bool has_case(const Text& text, Case wanted);

size_t count_characters(const Text& text);
/// The characters from index `first` up to `last`.
Text cut(const Text& text, size_t first, size_t last);
List characters(const Text& text);

/// The offset of the first match at or after `offset`, or `npos`.
size_t find(const Text& text, const Text& part, size_t offset = 0);
size_t find_last(const Text& text, const Text& part);

/// Removes any of `unwanted`, or white space if that is absent.
Text strip(const Text& text, const Value& unwanted, Side side);
/// Cuts at `separator`, or at white space if that is absent, at most `count` times unless that is negative.
List split(const Text& text, const Value& separator, int64_t count, Side from);
List split_lines(const Text& text, bool keep_ends);
Text join(const List& texts, const Text& separator);
Text replace(const Text& text, const Text& old_part, const Text& new_part, int64_t count);
Text repeat(const Text& text, int64_t count);
/// Fills `side` until there are `width` characters.
Text pad(const Text& text, int64_t width, const Text& fill, Side side);
Text change_case(const Text& text, Case wanted);
/// Escapes for HTML, unless it is markup already.
Text escape(const Text& text);

std::optional<int64_t> parse_integer(std::string_view text, int base);
std::optional<double> parse_real(std::string_view text);

}  // namespace ingot::jinja
