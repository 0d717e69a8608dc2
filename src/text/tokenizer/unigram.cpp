#include "text/tokenizer/unigram.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "text/utf8.hpp"

namespace ingot::tokenizing {
namespace {

/// How far an unknown character scores below the worst piece.
constexpr double unknown_penalty = 10;

/// The best way to spell a word up to some byte.
struct BestPath {
  double score = 0;
  Token last = no_token;
  uint32_t last_begin = 0;
};

}  // namespace

Unigram::Unigram(Vocabulary vocabulary, std::vector<double> scores, Token unknown)
    : vocabulary_(std::move(vocabulary)),
      scores_(std::move(scores)),
      unknown_(unknown),
      unknown_score_(std::ranges::min(scores_) - unknown_penalty) {
  longest_piece_bytes(vocabulary_);
  for (Token token = 0; token < vocabulary_.size(); ++token) {
    const std::string_view spelling = vocabulary_.spelling(token);
    if (!spelling.empty() && vocabulary_.find(spelling) == token) sorted_.push_back(token);
  }
  std::ranges::sort(sorted_, {}, [&](Token token) { return vocabulary_.spelling(token); });
}

template <class Visit>
void Unigram::for_each_prefix(std::string_view text, const Visit& visit) const {
  std::span<const Token> longer = sorted_;  // The pieces that go on after the first `at` bytes of `text`.
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte_of = [&](Token token) { return static_cast<uint8_t>(vocabulary_.spelling(token)[at]); };
    const auto run = std::ranges::equal_range(longer, static_cast<uint8_t>(text[at]), {}, byte_of);
    if (run.empty()) return;
    longer = {run.begin(), run.end()};
    if (vocabulary_.spelling(longer.front()).size() > at + 1) continue;
    visit(longer.front(), at + 1);
    longer = longer.subspan(1);
  }
}

void Unigram::encode(std::string_view word, std::vector<Token>& tokens) const {
  std::vector<BestPath> best(word.size() + 1);
  for (size_t begin = 0, next = 0; begin < word.size(); begin = next) {
    next_code_point(word, next);
    const auto offer = [&](Token token, size_t end, double score) {
      score += best[begin].score;
      if (best[end].last == no_token || score > best[end].score)
        best[end] = {score, token, static_cast<uint32_t>(begin)};
    };
    bool is_known = false;
    for_each_prefix(word.substr(begin), [&](Token token, size_t bytes) {
      offer(token, begin + bytes, scores_[token]);
      is_known = is_known || begin + bytes == next;
    });
    if (!is_known) offer(unknown_, next, unknown_score_);
  }
  const auto first = std::ssize(tokens);
  for (size_t end = word.size(); end > 0; end = best[end].last_begin) {
    const bool fuses = best[end].last == unknown_ && std::ssize(tokens) > first && tokens.back() == unknown_;
    if (!fuses) tokens.push_back(best[end].last);
  }
  std::reverse(tokens.begin() + first, tokens.end());
}

}  // namespace ingot::tokenizing
