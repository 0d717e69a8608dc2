#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "text/grammar/recognizer.hpp"
#include "text/grammar/token_index.hpp"

namespace ingot::grammar {

/// How much a matcher remembers before it starts afresh. That changes its speed, and never a mask.
struct MatcherMemory {
  size_t state_bytes = 2 * kMaxPathBytes;  // a state takes 1 KiB or more
  size_t masks = 128;                      // each has a bit for every token
};

/// Says which tokens a grammar allows next, and follows those that are chosen.
class Matcher {
 public:
  /// `grammar` is trimmed. It and `tokens` must outlive this object.
  Matcher(const Grammar& grammar, Node start, const TokenIndex& tokens, MatcherMemory memory = {});

  /// A call that this interrupts leaves the matcher where it was, and is quicker when it is made again.
  Work& work() { return recognizer_.work(); }
  /// How often it has forgotten its states.
  int restarts() const { return restarts_; }

  /// Null if any token is allowed. Throws if the vocabulary cannot spell what must follow, and past
  /// `kMaxMaskSteps` or `kMaxPathBytes`.
  std::shared_ptr<const TokenBits> mask();
  /// An end token changes nothing, for a reply may go on past it. Throws if the token is not allowed.
  void accept(Token token);
  bool can_cut() { return !recognizer_.waiting(state_, Edge::Kind::cut).empty(); }
  void cut() { state_ = recognizer_.next(state_, Edge::Kind::cut); }

  /// For looking ahead. A place stays valid until the next `mask`, so meanwhile `peek` gives the masks.
  Recognizer::State place() const { return state_; }
  void go_back(Recognizer::State place) { state_ = place; }
  std::shared_ptr<const TokenBits> peek() { return is_released() ? nullptr : find_mask(); }

 private:
  using State = Recognizer::State;

  /// What a blurred state allows.
  struct Allowed {
    TokenBits sure;
    std::vector<Token> unsure;
  };

  bool is_released();
  /// By the token's text.
  State after(Token token);
  std::shared_ptr<const TokenBits> find_mask();
  void forget();
  Allowed make_mask(State state);
  std::optional<int> accepted_length(State start, const Slice& slice);
  static void allow(Token token, State reached, Allowed& allowed);
  void walk(State start, const Trie& trie, Allowed& allowed);

  Recognizer recognizer_;
  const TokenIndex& tokens_;
  MatcherMemory memory_;
  size_t kept_bytes_ = 0;  // what the recognizer had left when it last forgot
  int restarts_ = 0;
  State state_;  // `kRejected` once a released reply has left the grammar
  std::unordered_map<State, std::shared_ptr<const Allowed>> masks_;
  std::map<std::pair<State, const Slice*>, std::vector<State>> spreads_;  // after one of its characters
};

}  // namespace ingot::grammar
