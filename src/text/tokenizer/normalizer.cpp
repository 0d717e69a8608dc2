#include "text/tokenizer/normalizer.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <utility>

#include "text/tokenizer/characters.hpp"
#include "text/utf8.hpp"

namespace ingot::tokenizing {
namespace {

using CodePoints = std::vector<utf8proc_int32_t>;

int combining_class(utf8proc_int32_t code_point) {
  return utf8proc_get_property(code_point)->combining_class;
}

CodePoints decompose(std::string_view text, bool compatibility) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  CodePoints points;
  std::array<utf8proc_int32_t, 32> parts{};  // The longest decomposition, of U+FDFA, has 18.
  for (size_t offset = 0; offset < text.size();) {
    const auto point = static_cast<utf8proc_int32_t>(next_code_point(text, offset));
    const auto count = utf8proc_decompose_char(point, parts.data(), parts.size(), options, nullptr);
    points.insert(points.end(), parts.begin(), parts.begin() + count);
  }
  return points;
}

/// utf8proc can do this too, but in time quadratic in the length of a run of marks.
void order_marks(CodePoints& points) {
  const auto is_mark = [](utf8proc_int32_t point) { return combining_class(point) != 0; };
  for (auto end = points.begin(); end != points.end();) {
    const auto begin = std::find_if(end, points.end(), is_mark);
    end = std::find_if_not(begin, points.end(), is_mark);
    std::stable_sort(begin, end, [](auto a, auto b) { return combining_class(a) < combining_class(b); });
  }
}

std::string to_normal_form(std::string_view text, bool compose, bool compatibility) {
  if (std::all_of(text.begin(), text.end(), [](uint8_t byte) { return byte < 0x80; }))
    return std::string(text);
  CodePoints points = decompose(text, compatibility);
  order_marks(points);
  std::string result;
  for (auto end = points.begin(); end != points.end();) {
    // utf8proc drops U+11A7 after a Hangul syllable. It composes with nothing, so start afresh there.
    const auto begin = end;
    end = std::find(begin + 1, points.end(), 0x11A7);
    auto count = end - begin;
    if (compose) {
      count = utf8proc_normalize_utf32(&*begin, count,
                                       static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE));
    }
    std::for_each(begin, begin + count, [&](char32_t point) { append_utf8(result, point); });
  }
  return result;
}

bool is_noise(char32_t point) {
  if (point == '\t' || point == '\n' || point == '\r') return false;
  const utf8proc_category_t category = category_of(point);
  return point == 0xFFFD || category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
         category == UTF8PROC_CATEGORY_CO;
}

/// The reference's ranges, which leave out the start of Extension E.
bool is_ideograph(char32_t point) {
  constexpr std::pair<char32_t, char32_t> ranges[] = {
      {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
      {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
  return std::ranges::any_of(
      ranges, [&](const auto& range) { return point >= range.first && point <= range.second; });
}

std::string clean_and_space(std::string_view text, const BertSteps& steps) {
  std::string result;
  for (size_t offset = 0; offset < text.size();) {
    const char32_t point = next_code_point(text, offset);
    if (steps.cleans && is_noise(point)) continue;
    const bool stands_apart = steps.spaces_ideographs && is_ideograph(point);
    if (stands_apart) result += ' ';
    append_utf8(result, steps.cleans && is_space(point) ? U' ' : point);
    if (stands_apart) result += ' ';
  }
  return result;
}

std::string fold_letters(std::string_view text, const BertSteps& steps) {
  constexpr char32_t dotted_capital_i = 0x130;  // The one letter whose lower case is two characters.
  std::string result;
  for (size_t offset = 0; offset < text.size();) {
    const char32_t point = next_code_point(text, offset);
    if (steps.strips_accents && category_of(point) == UTF8PROC_CATEGORY_MN) continue;
    const auto lower = static_cast<char32_t>(utf8proc_tolower(static_cast<utf8proc_int32_t>(point)));
    append_utf8(result, steps.lowercases ? lower : point);
    if (steps.lowercases && point == dotted_capital_i) append_utf8(result, 0x307);
  }
  return result;
}

}  // namespace

Normalizer unicode_normalizer(bool compose, bool compatibility) {
  return [=](std::string_view text, Allowance&) { return to_normal_form(text, compose, compatibility); };
}

Normalizer prepend_normalizer(std::string prefix) {
  return [prefix = std::move(prefix)](std::string_view text, Allowance&) {
    return text.empty() ? std::string() : prefix + std::string(text);
  };
}

Normalizer replace_normalizer(Pattern pattern, std::string replacement) {
  return [pattern = std::move(pattern), replacement = std::move(replacement)](std::string_view text,
                                                                              Allowance& allowance) {
    return pattern.replace_all(text, replacement, allowance);
  };
}

Normalizer strip_normalizer(bool left, bool right) {
  return [=](std::string_view text, Allowance&) {
    size_t first = text.size();  // These two bound all that is not whitespace.
    size_t last = 0;
    for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
      if (is_space(next_code_point(text, end))) continue;
      first = std::min(first, begin);
      last = end;
    }
    if (right) text = text.substr(0, last);
    return std::string(text.substr(left ? std::min(first, text.size()) : 0));
  };
}

Normalizer bert_normalizer(BertSteps steps) {
  return [steps](std::string_view text, Allowance&) {
    const std::string cleaned = clean_and_space(text, steps);
    return fold_letters(steps.strips_accents ? to_normal_form(cleaned, false, false) : cleaned, steps);
  };
}

std::string normalize(const std::vector<Normalizer>& steps, std::string_view text, Allowance& allowance) {
  std::string result(text);
  for (const Normalizer& step : steps) {
    result = step(result, allowance);
    allowance.check_size(result.size());
    allowance.spend(1 + result.size());
  }
  return result;
}

}  // namespace ingot::tokenizing
