#pragma once

#include <deque>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "ingot/model.hpp"
#include "plan/device.hpp"
#include "runtime/cache/group_cache.hpp"
#include "runtime/cache/state_cache.hpp"

namespace ingot {

/// Fewer tokens than this are computed again rather than waited for, looked up or given a snapshot.
constexpr int kWorthSharing = 16;

/// What one sequence holds in the cache.
struct Tables {
  bool attached = false;            // if not, it holds nothing
  std::vector<PageTable> pages;     // for each cache group
  std::optional<StateTable> state;  // if the model has any
  Marks marks;

  /// Where a segment must end for the sake of the next snapshot. Beyond any context if there is none.
  int next_stop() const;
};

/// All cache groups of a model and its recurrent state, moved in step.
class Cache {
 public:
  /// `rows` is the most that one step adds to a sequence.
  Cache(std::span<const GroupLayout> groups, const StateLayout& states, int rows)
      : groups_(groups.begin(), groups.end()), states_(states), rows_(rows) {}

  /// Fills `tables` with the longest prefix of `tokens` at which every group and the state can resume, and
  /// returns its length. Marks it, and the point where `tokens` branch from all that `scope` has seen.
  /// `last_cut` gives the last place, up to a position, at which a segment may start.
  int attach(Tables& tables, const CacheScope& scope, std::span<const RowKey> tokens,
             const std::function<int(int)>& last_cut);
  /// Adds to `pages`, which has a count for each group, what the sequence needs to reach `tokens`.
  void add_demand(const Tables& tables, int tokens, std::vector<int>& pages) const;
  bool can_supply(const std::vector<int>& pages) const;
  /// Extends the tables to cover `tokens` positions, evicting what is idle. False if that is not enough.
  bool grow(Tables& tables, int tokens);
  /// The most drafts that a step has slots for.
  int draft_room() const { return recurrent() ? states_.spare_slots() : std::numeric_limits<int>::max(); }
  /// After `grow`: finds a slot for the state after each of so many drafts.
  void reserve_drafts(Tables& tables, int count);
  /// Gives the sequence's next segment its pages and state slots, for which the tables have grown.
  void place(const Tables& tables, Segment& segment) const;
  /// Moves the state past the segment that was placed last, without its drafts, or else past those that were
  /// accepted.
  void advance(Tables& tables, int rows);
  /// Gives up the state after each draft but the last that was `accepted`.
  void drop_drafts(Tables& tables, int accepted);
  /// Lets others resume after `scheduled`, the tokens of all its segments so far, though the sequence goes
  /// on.
  void keep(Tables& tables, std::span<const RowKey> scheduled);
  /// See `GroupCache`.
  void commit(Tables& tables, std::span<const RowKey> written);
  void publish_tail(const Tables& tables, std::span<const RowKey> written);
  /// Leaves what was written to the prefix cache. No step in flight may use the pages.
  void release(Tables& tables, std::span<const RowKey> written);

  /// These two are as in `GroupCache`, for a group's page or the snapshot after `tokens`.
  std::optional<CacheCell> locate(int32_t group, const CacheScope& scope, std::span<const RowKey> tokens);
  std::optional<CacheCell> adopt(int32_t group, const CacheScope& scope, std::span<const RowKey> tokens);

  /// Whether a prompt can resume anywhere in a sequence that has ended. State and windows keep only its end.
  bool rewinds() const;
  /// A cache of the same shape that holds nothing.
  Cache emptied() const;
  /// Sets the cache's sizes in `stats`.
  void measure(ModelStats& stats) const;

 private:
  bool recurrent() const { return states_.layout().slots > 0; }

  std::deque<GroupCache> groups_;
  StateCache states_;
  int rows_;
};

/// Adds the copies that must run before a sequence's first segment.
void add_copies(const Tables& tables, std::vector<PageCopy>& copies);

}  // namespace ingot
