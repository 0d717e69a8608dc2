#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <unordered_map>
#include <vector>

#include "text/grammar/grammar.hpp"
#include "text/grammar/notes.hpp"

namespace ingot::grammar {

/// Follows every path through a trimmed grammar at once. It makes a deterministic automaton as it goes, so a
/// byte that it has seen in the same state costs one lookup.
class Recognizer {
 public:
  using State = int32_t;
  static constexpr State kRejected = 0;
  /// Follows only a `blurred` state: the answer depends on a text that was dropped. Every byte stays here.
  static constexpr State kUnsure = 1;

  explicit Recognizer(const Grammar& grammar);

  State start(Node node) { return state_of({{node, 0, kNoCallers}}); }
  State next(State state, uint8_t byte) {
    const State to = moves_[static_cast<size_t>(state) * 256 + byte];
    return to >= 0 ? to : add_move(state, byte);
  }
  /// By the waiting edges of a kind other than `bytes`.
  State next(State state, Edge::Kind kind, int32_t value = 0);
  /// The values of those edges.
  std::vector<int32_t> waiting(State state, Edge::Kind kind);
  bool may_end(State state) { return expand(state).may_end; }

  /// A state that takes the same next `bytes`, without the counts of strings that are further than that from
  /// their limit. It recurs where the states with counts would not.
  State without_far_limits(State state, int bytes);

  /// A state that takes the same bytes or is unsure of them, without the texts that are known to be new.
  State blurred(State state);

  /// What it spends on states and moves that are new. A call that this interrupts may be made again.
  Work& work() { return work_; }
  /// Roughly, of what it remembers.
  size_t bytes() const {
    return notes_.bytes() + callers_.bytes() + states_.bytes() + waiting_bytes_ +
           moves_.size() * sizeof(State);
  }
  /// Forgets all states but one, and gives its new number. It spends no work.
  State keep_only(State state);

 private:
  /// One path. The callers of its rule are a set of threads too, which wait at the nodes that it returns to.
  /// Paths that enter a rule at the same byte share a thread, or ambiguous schemas would double them at every
  /// level of nesting.
  struct Thread {
    Node node;
    int32_t count;
    int32_t callers;
    Notes::Id notes = Notes::kNone;
    auto operator<=>(const Thread&) const = default;
  };
  using Threads = std::vector<Thread>;
  static constexpr int32_t kNoCallers = 0;
  static constexpr int32_t kUncounted = -1;
  static constexpr Notes::Id kLent = -1;  // a caller's notes, while its rule has them
  /// No paths, but marks on a state. They sort first.
  static constexpr Thread kBlurMark{kDead, -2, kNoCallers, Notes::kNone};
  static constexpr Thread kUnsureMark{kDead, -3, kNoCallers, Notes::kNone};

  /// Numbers sets of threads, from the empty one on.
  class Sets {
   public:
    Sets() { number({}); }
    int32_t number(Threads threads);
    const Threads& operator[](int32_t number) const { return *sets_[number]; }
    int32_t size() const { return static_cast<int32_t>(sets_.size()); }
    size_t bytes() const { return bytes_; }

   private:
    struct Hash {
      size_t operator()(const Threads& threads) const;
    };
    std::unordered_map<Threads, int32_t, Hash> numbers_;
    std::vector<const Threads*> sets_;
    size_t bytes_ = 0;
  };

  /// What a state's threads come to without input.
  struct Expansion {
    std::vector<std::pair<const Edge*, Thread>> waiting;  // each with the thread that it gives
    bool may_end = false;
    bool closes_text = false;
    bool is_unsure = false;  // whether the text that it closes is new
  };

  /// Whether an open text can still end as a new one.
  enum class Outlook { open, exhausted, unsure };

  void add_fixed_states();
  bool is_blurred(State state) const { return state != kRejected && states_[state].front() == kBlurMark; }
  /// Whether the thread gets over an edge that reads nothing and calls nothing. It may change on the way.
  bool pass(const Edge& edge, Thread& thread, bool blurs, Expansion& expansion);
  Thread read(const Edge& edge, Thread thread, uint8_t byte, bool blurs);
  Outlook outlook(const Thread& start);
  /// Of the threads that have left `from`, without those that could only repeat a text.
  State arrive(State from, Threads moved);

  Threads uncount(Threads threads, int bytes);
  State state_of(Threads threads);
  /// The same, without spending work.
  State add_state(Threads threads);
  const Expansion& expand(State state);
  State add_move(State state, uint8_t byte);

  const Grammar& grammar_;
  Work work_{kMaxMaskSteps, "finding the tokens that the schema allows next"};
  Notes notes_;
  Sets callers_;
  Sets states_;
  std::deque<std::optional<Expansion>> expansions_;
  size_t waiting_bytes_ = 0;  // in `expansions_`
  std::vector<State> moves_;  // [states, 256]; -1 until it is needed
};

}  // namespace ingot::grammar
