#include "text/grammar/matcher.hpp"

#include <algorithm>

namespace ingot::grammar {
namespace {

using State = Recognizer::State;
constexpr State kRejected = Recognizer::kRejected;

// What a reply may keep: a state takes 1 KiB, and a mask a bit for each token.
constexpr size_t kMaxStates = 4096;
constexpr size_t kMaxMasks = 128;
/// Where the texts of an alphabet lead to more states than this, walking its tokens is quicker.
constexpr size_t kMaxSpread = 16;

struct ByteRange {
  int low = 0;
  int high = 0;
};

/// The characters outside ASCII, after table 3-7 of the Unicode standard. Any further byte is 80 to BF.
constexpr struct {
  ByteRange first;
  ByteRange second;
  int further;
} kWideCharacters[] = {
    {{0xC2, 0xDF}, {0x80, 0xBF}, 0}, {{0xE0, 0xE0}, {0xA0, 0xBF}, 1}, {{0xE1, 0xEC}, {0x80, 0xBF}, 1},
    {{0xED, 0xED}, {0x80, 0x9F}, 1}, {{0xEE, 0xEF}, {0x80, 0xBF}, 1}, {{0xF0, 0xF0}, {0x90, 0xBF}, 2},
    {{0xF1, 0xF3}, {0x80, 0xBF}, 2}, {{0xF4, 0xF4}, {0x80, 0x8F}, 2},
};

void add_distinct(std::vector<State>& states, State state) {
  if (std::find(states.rbegin(), states.rend(), state) == states.rend()) states.push_back(state);
}

/// Where any one character of the slice's alphabet leads from any of `states`, ascending.
std::vector<State> spread(Recognizer& recognizer, const std::vector<State>& states, const Slice& slice) {
  std::vector<State> reached;
  for (const State state : states) {
    for (const char byte : slice.ascii) add_distinct(reached, recognizer.next(state, byte));
  }
  const auto after = [&](const std::vector<State>& from, ByteRange bytes) {
    std::vector<State> to;
    for (const State state : from) {
      for (int byte = bytes.low; byte <= bytes.high; ++byte) add_distinct(to, recognizer.next(state, byte));
    }
    return to;
  };
  for (const auto& form : kWideCharacters) {
    if (!slice.has_wide) break;
    std::vector<State> ends = after(after(states, form.first), form.second);
    for (int i = 0; i < form.further; ++i) ends = after(ends, {0x80, 0xBF});
    for (const State state : ends) add_distinct(reached, state);
  }
  std::sort(reached.begin(), reached.end());
  return reached;
}

}  // namespace

Matcher::Matcher(const Grammar& grammar, Node start, const TokenIndex& tokens)
    : recognizer_(grammar), tokens_(tokens), state_(recognizer_.start(start)) {}

bool Matcher::is_released() {
  return state_ == kRejected || !recognizer_.waiting(state_, Edge::Kind::release).empty();
}

std::shared_ptr<const TokenBits> Matcher::mask() {
  if (const auto found = masks_.find(state_); found != masks_.end()) return found->second;
  if (is_released()) return nullptr;
  if (masks_.size() == kMaxMasks || recognizer_.states() > kMaxStates) masks_.clear();
  if (recognizer_.states() > kMaxStates) state_ = recognizer_.keep_only(state_);
  auto bits = std::make_shared<const TokenBits>(make_mask());
  return masks_[state_] = std::move(bits);
}

TokenBits Matcher::make_mask() {
  TokenBits bits = tokens_.no_tokens();
  const Slice& widest = tokens_.slices().back();
  const std::optional<int> for_all = accepted_length(widest);
  for (const Slice& slice : tokens_.slices()) {
    const std::optional<int> length = for_all || &slice == &widest ? for_all : accepted_length(slice);
    if (!length) {
      walk(slice.trie, bits);
    } else if (*length > 0) {
      std::transform(bits.begin(), bits.end(), slice.up_to[*length].begin(), bits.begin(), std::bit_or());
    }
  }
  walk(tokens_.rest(), bits);
  for (const Token token : recognizer_.waiting(state_, Edge::Kind::token)) set_bit(bits, token);
  if (recognizer_.may_end(state_)) {
    for (const Token token : tokens_.end_tokens()) set_bit(bits, token);
  }
  if (std::all_of(bits.begin(), bits.end(), [](uint32_t word) { return word == 0; })) {
    fail(ErrorCode::unsupported,
         "the model has no token with which the reply could go on as its schema demands");
  }
  return bits;
}

/// The length up to which every text of the slice's alphabet is allowed, if no longer one is.
std::optional<int> Matcher::accepted_length(const Slice& slice) {
  std::vector<State> states{state_};
  for (int length = 0; length < Slice::kLongest; ++length) {
    std::vector<State> reached = spread(recognizer_, states, slice);
    if (reached.back() == kRejected) return length;
    if (reached.front() == kRejected || reached.size() > kMaxSpread) return std::nullopt;
    if (reached == states) break;
    states = std::move(reached);
  }
  return Slice::kLongest;
}

void Matcher::walk(const Trie& trie, TokenBits& bits) {
  std::vector<State> path(tokens_.longest_text() + 1, state_);
  for (size_t i = 0; i < trie.size();) {
    const TrieNode node = trie[i];
    const State state = recognizer_.next(path[node.depth], node.byte);
    if (state == kRejected) {
      i = node.after;
      continue;
    }
    path[node.depth + 1] = state;
    if (node.token >= 0) set_bit(bits, node.token);
    ++i;
  }
}

void Matcher::accept(Token token) {
  State state = recognizer_.next(state_, Edge::Kind::token, token);
  if (state == kRejected && !tokens_.text(token).empty()) {
    state = state_;
    for (const char byte : tokens_.text(token)) state = recognizer_.next(state, byte);
  } else if (state == kRejected) {
    // The parser sees no text in such a token either.
    const std::vector<Token>& ends = tokens_.end_tokens();
    const bool is_end = std::find(ends.begin(), ends.end(), token) != ends.end();
    if (is_released() || (is_end && recognizer_.may_end(state_))) return;
  }
  if (state == kRejected && !is_released()) {
    fail(ErrorCode::device, "token {} was sampled although its mask forbade it", token);
  }
  state_ = state;
}

}  // namespace ingot::grammar
