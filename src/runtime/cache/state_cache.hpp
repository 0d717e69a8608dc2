#pragma once

#include <map>
#include <span>
#include <vector>

#include "plan/batch.hpp"
#include "runtime/cache/row_key.hpp"

namespace ingot {

struct StateLayout {
  int slots = 0;  // 0 if the model has no recurrent state
  int64_t slot_bytes = 0;
};

/// The recurrent state of one sequence.
struct StateTable {
  StateId slot = kFreshState;   // has the state after `position` tokens, once the steps in flight have run
  StateId next = kFreshState;   // reserved for the next segment to write; may be `slot`
  std::vector<StateId> drafts;  // reserved for the state after each draft of that segment
  int position = 0;
  int kept = 0;  // the position of its last snapshot
  CacheScope scope{};
};

/// The slots of recurrent state: who holds them, and which are snapshots.
///
/// A snapshot is a slot that its sequence has stopped writing, so it costs no copy. Steps run in order, so
/// slots change hands as steps are submitted, not as they end. Snapshots that nobody holds are idle, and are
/// reused least recently used first.
class StateCache {
 public:
  /// The first tokens of a sequence.
  struct Prefix {
    CacheScope scope{};
    std::span<const RowKey> tokens;

    bool operator<(const Prefix& other) const;
    /// How many tokens the two have in common at their start. None across scopes.
    int common(const Prefix& other) const;
  };

  explicit StateCache(const StateLayout& layout);
  // A copy's keys would point into the slots of the original.
  StateCache(StateCache&&) = default;
  StateCache& operator=(StateCache&&) = default;

  const StateLayout& layout() const { return layout_; }
  int idle_slots() const { return static_cast<int>(idle_.size()); }
  int used_slots() const { return layout_.slots - static_cast<int>(free_.size()) - idle_slots(); }

  /// The most tokens that `prefix` and any snapshot have in common at their start.
  int known(const Prefix& prefix) const;
  /// The length of the longest start of `prefix` that has a snapshot, or 0.
  int resumable(Prefix prefix) const;
  /// The table of a sequence that starts after `prefix`, which is resumable.
  StateTable attach(const Prefix& prefix);
  /// Finds the slot that the next segment writes. If there is no other, it is the sequence's own snapshot.
  bool reserve(StateTable& table);
  /// How many slots the drafts of one step may take. They push out no more than a part of the snapshots.
  int spare_slots() const;
  /// Finds a slot for each of so many drafts. There must be enough spare ones.
  void reserve_drafts(StateTable& table, int count);
  /// Moves the table past a segment of `rows` that writes its reserved slot.
  void advance(StateTable& table, int rows);
  /// Gives up the drafts' slots, but for that of the last `accepted` one, to which the table can `advance`.
  void drop_drafts(StateTable& table, int accepted);
  /// Makes a snapshot of the state, which is that after `tokens`.
  void keep(StateTable& table, std::span<const RowKey> tokens);
  /// Keeps the state if it is that after `written`, and not after a token that nobody took.
  void release(StateTable& table, std::span<const RowKey> written);

  /// These two are as in `GroupCache`, for the snapshot after `prefix`. `kFreshState` stands for none.
  StateId locate(const Prefix& prefix) const;
  StateId adopt(const Prefix& prefix);

 private:
  struct Slot {
    int holders = 0;
    uint64_t idle_since = 0;  // its key in `idle_`, while it is there
    // If it is a snapshot, its key in `snapshots_` is made of these two. Otherwise `tokens` is empty.
    CacheScope scope{};
    std::vector<RowKey> tokens;
  };

  /// A free slot, or else the oldest idle one. There must be one.
  StateId take();
  void hold(StateId id);
  void drop(StateId id);
  void forget(StateId id);

  StateLayout layout_;
  std::vector<Slot> slots_;
  std::vector<StateId> free_;  // a stack, since on the CPU a slot costs no memory until it is used
  std::map<Prefix, StateId> snapshots_;
  std::map<uint64_t, StateId> idle_;
  uint64_t clock_ = 0;
};

}  // namespace ingot
