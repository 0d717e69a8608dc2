#include "text/grammar/pattern_syntax.hpp"

#include <utf8proc.h>

#include <charconv>
#include <map>
#include <optional>
#include <string>

#include "text/grammar/automaton.hpp"
#include "text/utf8.hpp"

namespace ingot::grammar {
namespace {

using Kind = Expression::Kind;

/// The characters of the general categories whose names start with `name`, such as `L` or `Nd`.
std::vector<CharRange> category(std::string_view name) {
  static const std::map<std::string_view, CharSet> categories = [] {
    std::map<std::string_view, CharSet> all;
    const auto at = [](char32_t letter) { return utf8proc_category(static_cast<int32_t>(letter)); };
    for (char32_t low = 0, high = 0; low <= kLastChar; low = ++high) {
      const auto kind = at(low);
      while (high < kLastChar && at(high + 1) == kind) ++high;
      all[utf8proc_category_string(static_cast<int32_t>(low))].push_back({low, high});
    }
    return all;
  }();
  std::vector<CharRange> ranges;
  for (const auto& [key, set] : categories) {
    if (key.starts_with(name)) ranges.insert(ranges.end(), set.begin(), set.end());
  }
  return ranges;
}

/// `\d`, `\w` or `\s`.
CharSet shorthand(char32_t letter, Reading reading) {
  std::vector<CharRange> ranges;
  const auto add = [&](const std::vector<CharRange>& more) {
    ranges.insert(ranges.end(), more.begin(), more.end());
  };
  if (letter == 'd') add({{'0', '9'}});
  if (letter == 'w') add({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}});
  if (letter == 's') add({{'\t', '\r'}, {' ', ' '}});
  if (reading == Reading::wide) {
    if (letter == 's') add({{0x1C, 0x1F}, {0x85, 0x85}, {0xFEFF, 0xFEFF}});
    if (letter == 'w') add(category("L"));
    add(category(letter == 'd' ? "Nd" : letter == 'w' ? "N" : "Z"));
    if (letter != 's') add(category("Cn"));  // a later Unicode may assign these
  }
  return merge_ranges(std::move(ranges));
}

class Parser {
 public:
  Parser(std::string_view pattern, Reading reading, Work& work)
      : text_(pattern), reading_(reading), work_(work) {}

  Expression parse() {
    Expression whole = choice(0);
    if (offset_ < text_.size()) refuse("unmatched )");
    return whole;
  }

 private:
  [[noreturn]] void refuse(std::string_view why) const {
    fail(ErrorCode::invalid_argument, "{}, before offset {}", why, offset_);
  }
  bool sees(std::string_view text) const { return text_.substr(offset_).starts_with(text); }
  bool take(std::string_view text) {
    if (!sees(text)) return false;
    offset_ += text.size();
    return true;
  }
  char32_t next() {
    if (offset_ == text_.size()) refuse("the pattern ends too early");
    return next_code_point(text_, offset_);
  }
  std::string_view until(char close) {
    const size_t begin = offset_;
    while (next() != static_cast<char32_t>(close)) continue;
    return text_.substr(begin, offset_ - 1 - begin);
  }

  Expression choice(int depth) {
    if (depth > kMaxPatternDepth) refuse(fmt::format("groups nest deeper than {} levels", kMaxPatternDepth));
    Expression all{.kind = Kind::choice};
    do {
      Expression& sequence = all.parts.emplace_back();
      while (offset_ < text_.size() && !sees("|") && !sees(")")) {
        sequence.parts.push_back(repeated(atom(depth)));
        work_.spend(16 + sequence.parts.back().chars.size());
      }
    } while (take("|"));
    return all;
  }

  Expression repeated(Expression part) {
    Expression repeat{.kind = Kind::repeat, .max = kUnbounded};
    if (take("+")) {
      repeat.min = 1;
    } else if (take("?")) {
      repeat.max = 1;
    } else if (!take("*") && !take_counts(repeat)) {
      return part;
    }
    take("?");  // lazy or not, the same strings match
    repeat.parts.push_back(std::move(part));
    return repeat;
  }

  /// Braces that hold no counts stand for themselves.
  bool take_counts(Expression& repeat) {
    const size_t begin = offset_;
    if (!take("{")) return false;
    const std::optional<int> min = take_count();
    const bool is_range = take(",");
    const std::optional<int> max = is_range ? take_count() : min;
    if (!(min || is_range) || !take("}")) {
      offset_ = begin;
      return false;
    }
    repeat.min = min.value_or(0);
    repeat.max = max.value_or(kUnbounded);
    if (repeat.min > repeat.max) refuse("a repeat's counts are out of order");
    return true;
  }

  std::optional<int> take_count() {
    uint32_t count = 0;
    const auto [end, error] = std::from_chars(text_.data() + offset_, text_.data() + text_.size(), count);
    if (error == std::errc::invalid_argument) return std::nullopt;
    offset_ = end - text_.data();
    if (error != std::errc() || count > kMaxAutomatonStates) {
      refuse(fmt::format("a repeat passes the limit of {}", kMaxAutomatonStates));
    }
    return static_cast<int>(count);
  }

  Expression atom(int depth) {
    if (take("^") || take("\\A")) return {.kind = Kind::start};
    if (take("$") || take("\\Z") || take("\\z")) return {.kind = Kind::end};
    if (take("(")) return group(depth);
    if (sees("*") || sees("+") || sees("?")) refuse("there is nothing to repeat");
    if (sees("\\b") || sees("\\B")) refuse("word boundaries are not supported");
    if (take("[")) return {.kind = Kind::chars, .chars = bracket()};
    if (!take(".")) return {.kind = Kind::chars, .chars = member(reading_)};
    const CharSet breaks = reading_ == Reading::wide ? CharSet{{'\n', '\n'}}
                                                     : CharSet{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
    return {.kind = Kind::chars, .chars = complement(breaks)};
  }

  Expression group(int depth) {
    Expression group;
    const Reading outer = reading_;
    if (take("?=")) {
      group.kind = Kind::lookahead;
    } else if (take("?!")) {
      group.kind = Kind::negative_lookahead;
      reading_ = opposite(outer);
    } else if (sees("?<=") || sees("?<!")) {
      refuse("lookbehind is not supported");
    } else if (take("?<") || take("?P<")) {
      until('>');
    } else if (!take("?:") && sees("?")) {
      refuse("flags and other extensions are not supported");
    }
    group.parts.push_back(choice(depth + 1));
    if (!take(")")) refuse("unmatched (");
    reading_ = outer;
    return group;
  }

  CharSet bracket() {
    const bool negated = take("^");
    const Reading reading = negated ? opposite(reading_) : reading_;
    const auto is_one = [](const CharSet& set) { return set.size() == 1 && set[0].low == set[0].high; };
    std::vector<CharRange> ranges;
    while (!take("]")) {
      if (sees("[:")) refuse("POSIX classes are not supported");
      CharSet set = member(reading);
      if (is_one(set) && !sees("-]") && take("-")) {
        const CharSet last = member(reading);
        if (!is_one(last) || last[0].low < set[0].low) refuse("a range of characters is out of order");
        set[0].high = last[0].low;
      }
      work_.spend(set.size());
      ranges.insert(ranges.end(), set.begin(), set.end());
    }
    const CharSet set = merge_ranges(std::move(ranges));
    return negated ? complement(set) : set;
  }

  /// A character or an escape.
  CharSet member(Reading reading) {
    char32_t letter = next();
    if (letter != '\\') return {{letter, letter}};
    letter = next();
    if (letter == 'd' || letter == 'w' || letter == 's') return shorthand(letter, reading);
    if (letter == 'D' || letter == 'W' || letter == 'S') {
      return complement(shorthand(letter - 'A' + 'a', opposite(reading)));
    }
    if (letter == 'p' || letter == 'P') {
      const std::string_view name = take("{") ? until('}') : "";
      const CharSet set = name.empty() ? CharSet() : merge_ranges(category(name));
      if (set.empty()) refuse("of Unicode's properties, only general categories like \\p{Lu} are supported");
      return letter == 'p' ? set : complement(set);
    }
    letter = escaped(letter);
    return {{letter, letter}};
  }

  char32_t escaped(char32_t letter) {
    constexpr std::u32string_view kNames = U"btnvfr";
    if (const size_t index = kNames.find(letter); index != kNames.npos) return '\b' + index;
    if (letter == '0') return 0;
    if (letter == 'x') return hex(2);
    if (letter == 'u') {
      const char32_t unit = hex(4);
      const bool is_pair = unit >= 0xD800 && unit < 0xDC00 && take("\\u");
      return is_pair ? 0x10000 + ((unit & 0x3FF) << 10) + (hex(4) & 0x3FF) : unit;
    }
    if ((letter >= '1' && letter <= '9') || letter == 'k') refuse("backreferences are not supported");
    if ((letter | 0x20) >= 'a' && (letter | 0x20) <= 'z') refuse("unknown escape");
    return letter;
  }

  char32_t hex(size_t width) {
    const bool braced = take("{");
    const std::string_view digits = braced ? until('}') : text_.substr(offset_, width);
    if (!braced) offset_ += digits.size();
    uint32_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, 16);
    if (error != std::errc() || end != digits.data() + digits.size() || value > kLastChar) {
      refuse("bad hexadecimal escape");
    }
    return value;
  }

  std::string_view text_;
  size_t offset_ = 0;
  Reading reading_;
  Work& work_;
};

}  // namespace

Expression parse_pattern(std::string_view pattern, Reading reading, Work& work) {
  return Parser(pattern, reading, work).parse();
}

}  // namespace ingot::grammar
