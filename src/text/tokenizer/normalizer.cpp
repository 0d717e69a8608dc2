#include "text/tokenizer/normalizer.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <utility>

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
