#include "text/grammar/free_text.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace ingot::grammar {
namespace {

class TextWriter {
 public:
  TextWriter(Grammar& grammar, const FreeText& text) : grammar_(grammar), text_(text) {
    for (const FreeText::Exit& exit : text.exits) {
      // A marker's token has text too, unless it is special, so only forbidding the spelling forbids it.
      if (exit.marker.token >= 0 && exit.next != kDead) continue;
      spelled_.push_back(exit);
      letters_.insert(exit.marker.spelling.begin(), exit.marker.spelling.end());
    }
  }

  /// `tail` is the longest end of the text that begins a marker.
  Node node(const std::string& tail, bool at_start) {
    const auto [found, added] = nodes_.try_emplace({tail, at_start});
    if (!added) return found->second;
    const Node from = found->second = grammar_.add();
    for (const Edge& edge : text_.anywhere) grammar_.link(from, edge);
    for (const auto& [marker, next, only_at_start] : text_.exits) {
      if (marker.token < 0 || (only_at_start && !(at_start && tail.empty()))) continue;
      grammar_.link(from, {.kind = Edge::Kind::token, .value = marker.token, .to = next});
    }
    std::vector<Node> targets(256, node("", false));
    for (const char byte : letters_) targets[static_cast<uint8_t>(byte)] = follow(tail + byte, at_start);
    if (at_start && tail.empty()) targets[' '] = targets['\t'] = targets['\n'] = targets['\r'] = from;
    for (int low = 0, high = 0; low < 256; low = ++high) {
      while (high < 255 && targets[high + 1] == targets[low]) ++high;
      grammar_.link(from, low, high, targets[low]);
    }
    return from;
  }

 private:
  Node follow(std::string_view tail, bool at_start) {
    for (const FreeText::Exit& exit : spelled_) {
      const std::string& spelling = exit.marker.spelling;
      if (exit.at_start ? at_start && tail == spelling : tail.ends_with(spelling)) return exit.next;
    }
    const auto is_begun = [&](const FreeText::Exit& exit) {
      return (at_start || !exit.at_start) && exit.marker.spelling.starts_with(tail);
    };
    for (; !tail.empty() && std::none_of(spelled_.begin(), spelled_.end(), is_begun); at_start = false) {
      tail.remove_prefix(1);
    }
    return node(std::string(tail), at_start);
  }

  Grammar& grammar_;
  const FreeText& text_;
  std::vector<FreeText::Exit> spelled_;  // the exits that are found by their spelling
  std::set<char> letters_;               // of those
  std::map<std::pair<std::string, bool>, Node> nodes_;
};

}  // namespace

Node add_free_text(Grammar& grammar, const FreeText& text) {
  return TextWriter(grammar, text).node("", /*at_start=*/true);
}

}  // namespace ingot::grammar
