#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "text/grammar/recognizer.hpp"
#include "text/grammar/token_index.hpp"

namespace ingot::grammar {

/// Says which tokens a grammar allows next, and follows those that are chosen.
class Matcher {
 public:
  /// `grammar` is trimmed. It and `tokens` must outlive this object.
  Matcher(const Grammar& grammar, Node start, const TokenIndex& tokens);

  /// Null if any token is allowed. Throws if the vocabulary cannot spell what must follow, and past
  /// `kMaxMaskSteps` or `kMaxPathBytes`.
  std::shared_ptr<const TokenBits> mask();
  /// An end token changes nothing, for a reply may go on past it. Throws if the token is not allowed.
  void accept(Token token);
  bool can_cut() { return !recognizer_.waiting(state_, Edge::Kind::cut).empty(); }
  void cut() { state_ = recognizer_.next(state_, Edge::Kind::cut); }

 private:
  using State = Recognizer::State;

  bool is_released();
  void forget();
  TokenBits make_mask(State state);
  std::optional<int> accepted_length(State start, const Slice& slice);
  void walk(State start, const Trie& trie, TokenBits& bits);

  Recognizer recognizer_;
  const TokenIndex& tokens_;
  State state_;  // `kRejected` once a released reply has left the grammar
  std::unordered_map<State, std::shared_ptr<const TokenBits>> masks_;
  std::map<std::pair<State, const Slice*>, std::vector<State>> spreads_;  // after one of its characters
};

}  // namespace ingot::grammar
