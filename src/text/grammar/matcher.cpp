#include "text/grammar/matcher.hpp"

#include <algorithm>

namespace ingot::grammar {
namespace {

using State = Recognizer::State;
constexpr State kRejected = Recognizer::kRejected;

// What counts as one step of work.
constexpr size_t kTrieNodesPerStep = 4;
constexpr size_t kMaskWordsPerStep = 64;
constexpr size_t kFreedBytesPerStep = 256;
/// A walk reports its work after so many nodes.
constexpr size_t kMeteredNodes = 1024;
/// Where the texts of an alphabet lead to more states than this, walking its tokens is quicker.
constexpr size_t kMaxSpread = 16;

void add_distinct(std::vector<State>& states, State state) {
  if (std::find(states.rbegin(), states.rend(), state) == states.rend()) states.push_back(state);
}

/// Where any one character of the slice's alphabet leads.
std::vector<State> spread(Recognizer& recognizer, State from, const Slice& slice) {
  constexpr size_t kLookupSteps = 64;  // for some hundreds of moves that are known
  recognizer.work().spend(kLookupSteps);
  std::vector<State> reached;
  for (const char byte : slice.ascii) add_distinct(reached, recognizer.next(from, byte));
  if (!slice.has_wide) return reached;
  const auto after = [&](const std::vector<State>& states, ByteRange bytes) {
    std::vector<State> to;
    for (const State state : states) {
      for (int byte = bytes.low; byte <= bytes.high; ++byte) add_distinct(to, recognizer.next(state, byte));
    }
    return to;
  };
  for (const WideCharacters& some : kWideAlphabet) {
    std::vector<State> ends = after(after({from}, some.first), some.second);
    for (int i = 0; i < some.further; ++i) ends = after(ends, {0x80, 0xBF});
    for (const State state : ends) add_distinct(reached, state);
  }
  return reached;
}

}  // namespace

Matcher::Matcher(const Grammar& grammar, Node start, const TokenIndex& tokens, MatcherMemory memory)
    : recognizer_(grammar), tokens_(tokens), memory_(memory), state_(recognizer_.start(start)) {}

bool Matcher::is_released() {
  return state_ == kRejected || !recognizer_.waiting(state_, Edge::Kind::release).empty();
}

std::shared_ptr<const TokenBits> Matcher::mask() {
  std::shared_ptr<const TokenBits> bits = peek();
  // Not before, or an interrupted mask would lose what it has done. And only if that frees half of it.
  if (recognizer_.bytes() > std::max(memory_.state_bytes, 2 * kept_bytes_)) forget();
  work().reset();
  return bits;
}

std::shared_ptr<const TokenBits> Matcher::find_mask() {
  const State state =
      recognizer_.blurred(recognizer_.without_far_limits(state_, static_cast<int>(tokens_.longest_text())));
  auto found = masks_.find(state);
  if (found == masks_.end()) {
    if (masks_.size() >= memory_.masks) masks_.clear();
    found = masks_.emplace(state, std::make_shared<const Allowed>(make_mask(state))).first;
  }
  const std::shared_ptr<const Allowed>& allowed = found->second;
  std::shared_ptr<const TokenBits> mask(allowed, &allowed->sure);
  if (!allowed->unsure.empty()) {
    work().spend(mask->size() / kMaskWordsPerStep + allowed->unsure.size());
    TokenBits bits = allowed->sure;
    for (const Token token : allowed->unsure) {
      if (after(token) != kRejected || recognizer_.next(state_, Edge::Kind::token, token) != kRejected)
        set_bit(bits, token);
    }
    mask = std::make_shared<const TokenBits>(std::move(bits));
  }
  if (std::all_of(mask->begin(), mask->end(), [](uint32_t word) { return word == 0; })) {
    fail(ErrorCode::unsupported,
         "the model has no token with which the reply could go on as its schema demands");
  }
  return mask;
}

State Matcher::after(Token token) {
  State state = tokens_.text(token).empty() ? kRejected : state_;
  for (const char byte : tokens_.text(token)) state = recognizer_.next(state, byte);
  return state;
}

void Matcher::forget() {
  work().spend(recognizer_.bytes() / kFreedBytesPerStep);
  state_ = recognizer_.keep_only(state_);
  masks_.clear();
  spreads_.clear();
  kept_bytes_ = recognizer_.bytes();
  ++restarts_;
  if (kept_bytes_ <= kMaxPathBytes) return;
  fail(ErrorCode::invalid_argument,
       "too complex: following the schema through the reply passes the limit of {}",
       format_bytes(kMaxPathBytes));
}

Matcher::Allowed Matcher::make_mask(State state) {
  Allowed allowed{.sure = tokens_.no_tokens()};
  TokenBits& bits = allowed.sure;
  work().spend(tokens_.slices().size() * bits.size() / kMaskWordsPerStep);
  const Slice& widest = tokens_.slices().back();
  const std::optional<int> for_all = accepted_length(state, widest);
  for (const Slice& slice : tokens_.slices()) {
    const std::optional<int> length = for_all || &slice == &widest ? for_all : accepted_length(state, slice);
    if (!length) {
      walk(state, slice.trie, allowed);
    } else if (*length > 0) {
      std::transform(bits.begin(), bits.end(), slice.up_to[*length].begin(), bits.begin(), std::bit_or());
    }
  }
  walk(state, tokens_.rest(), allowed);
  for (const Token token : recognizer_.waiting(state, Edge::Kind::token)) {
    allow(token, recognizer_.next(state, Edge::Kind::token, token), allowed);
  }
  if (recognizer_.may_end(state)) {
    for (const Token token : tokens_.end_tokens()) set_bit(bits, token);
  }
  return allowed;
}

/// The length up to which every text of the slice's alphabet is allowed, if no longer one is.
std::optional<int> Matcher::accepted_length(State start, const Slice& slice) {
  std::vector<State> states{start};
  for (int length = 0; length < Slice::kLongest; ++length) {
    std::vector<State> reached;
    for (const State from : states) {
      auto found = spreads_.find({from, &slice});
      if (found == spreads_.end())
        found = spreads_.emplace(std::pair(from, &slice), spread(recognizer_, from, slice)).first;
      work().spend(1 + found->second.size());
      for (const State to : found->second) add_distinct(reached, to);
    }
    std::sort(reached.begin(), reached.end());
    if (reached.back() == kRejected) return length;
    if (reached.front() <= Recognizer::kUnsure || reached.size() > kMaxSpread) return std::nullopt;
    if (reached == states) break;
    states = std::move(reached);
  }
  return Slice::kLongest;
}

void Matcher::allow(Token token, State reached, Allowed& allowed) {
  if (reached == Recognizer::kUnsure) {
    allowed.unsure.push_back(token);
  } else if (reached != kRejected) {
    set_bit(allowed.sure, token);
  }
}

void Matcher::walk(State start, const Trie& trie, Allowed& allowed) {
  std::vector<State> path(tokens_.longest_text() + 1, start);
  for (size_t i = 0, visited = 1; i < trie.size(); ++visited) {
    if (visited % kMeteredNodes == 0) work().spend(kMeteredNodes / kTrieNodesPerStep);
    const TrieNode node = trie[i];
    const State state = recognizer_.next(path[node.depth], node.byte);
    if (state == kRejected) {
      i = node.after;
      continue;
    }
    path[node.depth + 1] = state;
    if (node.token >= 0) allow(node.token, state, allowed);
    ++i;
  }
}

void Matcher::accept(Token token) {
  State state = recognizer_.next(state_, Edge::Kind::token, token);
  if (state == kRejected && !tokens_.text(token).empty()) {
    state = after(token);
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
  work().reset();
}

}  // namespace ingot::grammar
