#include "text/jinja/strings.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <locale>
#include <sstream>

#include "text/utf8.hpp"

namespace ingot::jinja {
namespace {

bool continues_character(char byte) {
  return (byte & 0xC0) == 0x80;
}

bool in_categories(char32_t character, utf8proc_category_t first, utf8proc_category_t last) {
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
  return category >= first && category <= last;
}

bool is_cased(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

bool is_lower(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL);
}

/// Removes the characters at one end for which `test` holds.
template <class Test>
Text drop_while(const Text& text, Side side, const Test& test) {
  const std::string_view bytes = text.view();
  size_t first = 0;
  size_t last = bytes.size();
  while (first < last) {
    spend(1);
    size_t start = side == Side::left ? first : last - 1;
    while (start > first && continues_character(bytes[start])) --start;
    size_t end = start;
    if (!test(next_code_point(bytes, end))) break;
    if (side == Side::left) {
      first = end;
    } else {
      last = start;
    }
  }
  return text.substr(first, last - first);
}

/// Takes the piece at one end off `rest`, with its separator. Empty if no separator is left.
std::optional<Text> take_piece(Text& rest, const Text& separator, Side from) {
  const size_t at = from == Side::left ? find(rest, separator) : find_last(rest, separator);
  if (at == npos) return std::nullopt;
  const Text before = rest.substr(0, at);
  const Text after = rest.substr(at + separator.size());
  rest = from == Side::left ? after : before;
  return from == Side::left ? before : after;
}

std::optional<Text> take_word(Text& rest, Side from) {
  if (rest.empty()) return std::nullopt;
  const Text others = drop_while(rest, from, [](char32_t character) { return !is_space(character); });
  Text word = from == Side::left ? rest.substr(0, rest.size() - others.size()) : rest.substr(others.size());
  rest = drop_while(others, from, is_space);
  return word;
}

/// Some letters change case by becoming several, as ß becomes SS. Case folding knows which.
void append_in_case(TextBuilder& out, char32_t character, bool upper, bool rest_upper) {
  std::array<utf8proc_int32_t, 4> letters{static_cast<utf8proc_int32_t>(character)};
  utf8proc_ssize_t count = 1;
  if (character >= 0x80 && (upper ? is_lower(character) : character == U'İ')) {
    count = utf8proc_decompose_char(letters[0], letters.data(), letters.size(), UTF8PROC_CASEFOLD, nullptr);
  }
  for (utf8proc_ssize_t i = 0; i < count; ++i) {
    const auto convert = (i == 0 ? upper : rest_upper) ? utf8proc_toupper : utf8proc_tolower;
    out.append_character(static_cast<char32_t>(convert(letters.at(i))));
  }
}

std::string without_underscores(std::string_view number) {
  spend(number.size());
  std::string digits(number.starts_with('+') ? number.substr(1) : number);
  std::erase(digits, '_');
  return digits;
}

}  // namespace

bool is_space(char32_t character) {
  if (character < 0x80) return (character >= 9 && character <= 13) || (character >= 28 && character <= 32);
  return character == 0x85 || in_categories(character, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_letter(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool is_digit(char32_t character) {
  return in_categories(character, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND);
}

bool is_printable(char32_t character) {
  return character == ' ' || in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool consists_of(const Text& text, bool (*test)(char32_t)) {
  return !text.empty() && drop_while(text, Side::left, test).empty();
}

bool has_case(const Text& text, Case wanted) {
  spend(text.size());
  bool found = false;
  for (size_t offset = 0; offset < text.size();) {
    const char32_t character = next_code_point(text.view(), offset);
    if (!is_cased(character)) continue;
    if (is_lower(character) != (wanted == Case::lower)) return false;
    found = true;
  }
  return found;
}

size_t count_characters(const Text& text) {
  if (text.known_ascii()) return text.size();
  spend_on_bytes(text.size());
  return count_code_points(text.view());
}

Text cut(const Text& text, size_t first, size_t last) {
  const size_t count = last > first ? last - first : 0;
  if (text.known_ascii()) return text.substr(first, count);
  const std::string_view bytes = text.view();
  const auto skip = [&](size_t offset, size_t left) {
    for (; left > 0 && offset < bytes.size(); --left) next_code_point(bytes, offset);
    return offset;
  };
  const size_t begin = skip(0, first);
  const size_t end = skip(begin, count);
  spend(end / 4);
  return text.substr(begin, end - begin);
}

List characters(const Text& text) {
  List result;
  for (size_t offset = 0; offset < text.size();) {
    const size_t start = offset;
    next_code_point(text.view(), offset);
    result.add(text.substr(start, offset - start));
  }
  return result;
}

size_t find(const Text& text, const Text& part, size_t offset) {
  if (offset > text.size()) return npos;
  if (part.empty()) return offset;
  if (part.size() > text.size() - offset) return npos;
  // Unlike string_view::find, memmem stays linear on repetitive text.
  const char* start = text.view().data();
  const void* match = memmem(start + offset, text.size() - offset, part.view().data(), part.size());
  const size_t at = match == nullptr ? npos : static_cast<const char*>(match) - start;
  spend_on_bytes(std::min(at, text.size()) - offset + part.size());
  return at;
}

size_t find_last(const Text& text, const Text& part) {
  if (part.size() > text.size()) return npos;
  for (size_t at = text.size() - part.size() + 1; at-- > 0;) {
    spend(1 + part.size() / 256);
    if (text.view().substr(at).starts_with(part.view())) return at;
  }
  return npos;
}

Text strip(const Text& text, const Value& unwanted, Side side) {
  const auto test = [&](char32_t character) {
    if (unwanted.is_absent()) return is_space(character);
    std::string bytes;
    append_utf8(bytes, character);
    spend_on_bytes(unwanted.text().size());
    return unwanted.text().view().find(bytes) != npos;
  };
  if (side != Side::both) return drop_while(text, side, test);
  return drop_while(drop_while(text, Side::left, test), Side::right, test);
}

List split(const Text& text, const Value& separator, int64_t count, Side from) {
  const bool words = separator.is_absent();
  if (!words && separator.text().empty()) refuse("cannot split at an empty separator");
  Text rest = words ? drop_while(text, from, is_space) : text;
  List pieces;
  for (int64_t done = 0; done != count; ++done) {
    const auto piece = words ? take_word(rest, from) : take_piece(rest, separator.text(), from);
    if (!piece) break;
    pieces.add(*piece);
  }
  if (!words || !rest.empty()) pieces.add(rest);
  if (from == Side::left) return pieces;
  return std::vector<Value>(pieces.items().rbegin(), pieces.items().rend());
}

List split_lines(const Text& text, bool keep_ends) {
  constexpr std::u32string_view breaks = U"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029";
  spend(text.size() / 4);
  List lines;
  size_t start = 0;
  for (size_t offset = 0; offset < text.size();) {
    const size_t end = offset;
    const char32_t character = next_code_point(text.view(), offset);
    if (breaks.find(character) == npos) continue;
    if (text.view().substr(end).starts_with("\r\n")) ++offset;
    lines.add(text.substr(start, (keep_ends ? offset : end) - start));
    start = offset;
  }
  if (start < text.size()) lines.add(text.substr(start));
  return lines;
}

Text join(const List& texts, const Text& separator) {
  TextBuilder out;
  for (size_t i = 0; i < texts.size(); ++i) (i == 0 ? out : out << separator) << texts[i].text();
  return out.finish();
}

Text replace(const Text& text, const Text& old_part, const Text& new_part, int64_t count) {
  TextBuilder out;
  size_t copied = 0;
  size_t next = 0;
  for (int64_t done = 0; done != count; ++done) {
    const size_t at = find(text, old_part, next);
    if (at == npos) break;
    out << text.substr(copied, at - copied) << new_part;
    copied = next = at + old_part.size();
    if (!old_part.empty()) continue;
    if (next == text.size()) break;
    next_code_point(text.view(), next);
  }
  return (out << text.substr(copied)).finish();
}

Text repeat(const Text& text, int64_t count) {
  Text result;
  for (Text power = text; count > 0 && !text.empty(); count /= 2) {
    if (count % 2 == 1) result = result + power;
    if (count > 1) power = power + power;
  }
  return result;
}

Text pad(const Text& text, int64_t width, const Text& fill, Side side) {
  const auto length = static_cast<int64_t>(count_characters(text));
  if (width <= length) return text;
  const int64_t margin = width - length;
  int64_t left = side == Side::left ? margin : 0;
  if (side == Side::both) left = margin / 2 + (margin & width & 1);
  return repeat(fill, left) + text + repeat(fill, margin - left);
}

Text change_case(const Text& text, Case wanted) {
  TextBuilder out;
  bool after_cased = false;
  for (size_t offset = 0; offset < text.size();) {
    const bool upper = wanted == Case::upper || (wanted == Case::capitalized && offset == 0) ||
                       (wanted == Case::title && !after_cased);
    char32_t character = next_code_point(text.view(), offset);
    if (size_t next = offset; character == U'Σ' && !upper && after_cased &&
                              (next == text.size() || !is_cased(next_code_point(text.view(), next)))) {
      character = U'ς';
    }
    append_in_case(out, character, upper, wanted == Case::upper);
    after_cased = is_cased(character);
  }
  return text.is_trusted() ? Text::trusted(out.finish().view()) : out.finish();
}

Text escape(const Text& text) {
  if (text.is_markup()) return text;
  constexpr std::string_view special = "&<>'\"";
  constexpr std::array entities{"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  TextBuilder out;
  size_t start = 0;
  for (size_t at = 0; (at = text.view().find_first_of(special, start)) != npos; start = at + 1) {
    out << text.substr(start, at - start) << entities.at(special.find(text.view()[at]));
  }
  return (out << text.substr(start)).finish().as_markup();
}

std::optional<int64_t> parse_integer(std::string_view text, int base) {
  if (base < 2 || base > 36) return std::nullopt;
  const std::string digits = without_underscores(text);
  const char* first = digits.data();
  const char* last = first + digits.size();
  const char prefix = digits.size() > 2 && digits[0] == '0' ? static_cast<char>(digits[1] | 0x20) : '\0';
  if ((base == 16 && prefix == 'x') || (base == 8 && prefix == 'o') || (base == 2 && prefix == 'b'))
    first += 2;
  int64_t value = 0;
  const auto [end, error] = std::from_chars(first, last, value, base);
  return error == std::errc() && end == last ? std::optional(value) : std::nullopt;
}

std::optional<double> parse_real(std::string_view text) {
  spend(32);
  // strtod follows the program's locale, and Apple's from_chars reads no floats.
  std::istringstream stream(without_underscores(text));
  stream.imbue(std::locale::classic());
  double value = 0;
  return stream >> value && stream.eof() ? std::optional(value) : std::nullopt;
}

}  // namespace ingot::jinja
