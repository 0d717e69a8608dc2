#include "text/grammar/string_rules.hpp"

#include <algorithm>

namespace ingot::grammar {
namespace {

constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
constexpr std::string_view kEscapeLetters = "\"\\bfnrt";

/// Spells numbers with a fixed count of digits: the bytes of UTF-8, or the hex digits of an escape.
class Digits {
 public:
  Digits(Grammar& grammar, bool is_hex, Node next) : grammar_(grammar), is_hex_(is_hex), any_{next} {}

  /// In UTF-8, `lead` marks the first byte.
  void add(Node from, CharRange numbers, int count, int lead = 0x80) {
    const int shift = (is_hex_ ? 4 : 6) * (count - 1);
    const char32_t rest = (char32_t{1} << shift) - 1;
    for (auto [low, high] = numbers; low <= high;) {
      if ((low & rest) == 0 && high >= (low | rest)) {
        const char32_t end = (high + 1) >> shift;
        link(from, low >> shift, end - 1, lead, any(count - 1));
        low = end << shift;
      } else {
        const char32_t last = std::min<char32_t>(high, low | rest);
        const Node to = grammar_.add();
        link(from, low >> shift, low >> shift, lead, to);
        add(to, {low & rest, last & rest}, count - 1);
        low = last + 1;
      }
    }
  }

 private:
  void link(Node from, int low, int high, int lead, Node to) {
    if (!is_hex_) return grammar_.link(from, lead + low, lead + high, to);
    if (low <= 9) grammar_.link(from, '0' + low, '0' + std::min(high, 9), to);
    if (high < 10) return;
    for (const char ten : {'a', 'A'}) grammar_.link(from, ten + std::max(low, 10) - 10, ten + high - 10, to);
  }

  Node any(int count) {
    while (std::ssize(any_) <= count) {
      const Node from = grammar_.add();
      link(from, 0, is_hex_ ? 15 : 63, 0x80, any_.back());
      any_.push_back(from);
    }
    return any_[count];
  }

  Grammar& grammar_;
  bool is_hex_;
  std::vector<Node> any_;  // for each count, any digits
};

}  // namespace

Node StringRules::rule(const Automaton& strings, int min, int max, Escaping escaping) {
  // The least length is in the states. The greatest is often large, so the counter keeps it.
  const Automaton automaton = intersect(strings, of_length(min), grammar_.work());
  const std::vector<int> distances = automaton.distances();
  const auto is_live = [&](int state) { return distances[state] != kUnbounded && distances[state] <= max; };
  if (!is_live(0)) return kDead;
  const Node first = grammar_.size();
  int farthest = 0;
  for (int state = 0; state < std::ssize(distances); ++state) {
    grammar_.add();
    if (is_live(state)) farthest = std::max(farthest, distances[state]);
  }
  for (int state = 0; state < std::ssize(automaton.states); ++state) {
    if (max != kUnbounded) grammar_.set_safe_count(first + state, max - farthest);
    if (automaton.states[state].accepts) grammar_.link(first + state, kReturn);
    std::map<int, std::vector<CharRange>> targets;
    for (const Automaton::Move& move : automaton.states[state].moves) {
      if (is_live(move.to)) targets[move.to].push_back(move.chars);
    }
    for (const auto& [to, chars] : targets) {
      Node from = first + state;
      if (max != kUnbounded) {
        from = grammar_.add();
        grammar_.link(first + state, {.kind = Edge::Kind::count, .value = max - distances[to], .to = from});
      }
      // Sets mostly differ in ASCII alone, and then share the larger rule.
      for (const CharSet& part : {clip(chars, 0, 0x7F), clip(chars, 0x80, kLastChar)}) {
        if (part.empty()) continue;
        grammar_.link(from, {.kind = Edge::Kind::call, .value = char_rule(part, escaping), .to = first + to});
      }
    }
  }
  return first;
}

Node StringRules::char_rule(const CharSet& chars, Escaping escaping) {
  if (const auto found = char_rules_.find({chars, escaping}); found != char_rules_.end())
    return found->second;
  const Node rule = grammar_.add();
  if (chars[0].low < 0x80) {
    add_ascii(rule, chars, escaping);
  } else {
    Digits utf8(grammar_, /*is_hex=*/false, kReturn);
    for (const CharRange& range : clip(chars, 0x80, 0x7FF)) utf8.add(rule, range, 2, 0xC0);
    for (const CharRange& range : clip(chars, 0x800, 0xFFFF)) utf8.add(rule, range, 3, 0xE0);
    for (const CharRange& range : clip(chars, 0x10000, kLastChar)) utf8.add(rule, range, 4, 0xF0);
    if (escaping == Escaping::json) add_escapes(rule, chars);
  }
  grammar_.trim(rule);
  return char_rules_[{chars, escaping}] = rule;
}

void StringRules::add_ascii(Node from, const CharSet& chars, Escaping escaping) {
  if (escaping == Escaping::none) {
    for (const CharRange& range : chars) grammar_.link(from, range.low, range.high, kReturn);
    return;
  }
  int plain = 0;
  for (const CharRange& part : {CharRange{' ', '!'}, {'#', '['}, {']', 0x7F}}) {
    for (const CharRange& range : clip(chars, part.low, part.high)) {
      grammar_.link(from, range.low, range.high, kReturn);
      plain += static_cast<int>(range.high - range.low) + 1;
    }
  }
  for (size_t i = 0; i < kEscaped.size(); ++i) {
    if (!contains(chars, kEscaped[i])) continue;
    grammar_.link(from, grammar_.text(std::string{'\\', kEscapeLetters[i]}, kReturn));
  }
  if (escaping == Escaping::least) {
    for (char letter = 0; letter < ' '; ++letter) {
      if (!contains(chars, letter) || kEscaped.find(letter) != std::string_view::npos) continue;
      grammar_.link(from, grammar_.text(fmt::format("\\u{:04x}", int{letter}), kReturn));
    }
    return;
  }
  // Needless escapes are for free text. In a date, they would be a way for a weak model to stray.
  const bool is_free = plain > 80;
  if (is_free && contains(chars, '/')) grammar_.link(from, grammar_.text("\\/", kReturn));
  add_escapes(from, is_free ? chars : clip(chars, 0, 0x1F));
}

void StringRules::add_escapes(Node from, const CharSet& chars) {
  const Node units = grammar_.add();
  grammar_.link(from, grammar_.text("\\u", units));
  Digits hex(grammar_, /*is_hex=*/true, kReturn);
  for (const CharRange& range : clip(chars, 0, 0xFFFF)) hex.add(units, range, 4);
  if (clip(chars, 0x10000, kLastChar) != CharSet{{0x10000, kLastChar}}) return;
  const Node second = grammar_.add();
  hex.add(second, {0xDC00, 0xDFFF}, 4);
  Digits(grammar_, /*is_hex=*/true, grammar_.text("\\u", second)).add(units, {0xD800, 0xDBFF}, 4);
}

}  // namespace ingot::grammar
