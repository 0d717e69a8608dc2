#include "runtime/cache/state_cache.hpp"

#include <algorithm>
#include <utility>

#include "runtime/cache/prefix_tree.hpp"

namespace ingot {
namespace {

constexpr int kSlotsPerDraft = 4;

}  // namespace

bool StateCache::Prefix::operator<(const Prefix& other) const {
  if (scope != other.scope) return scope < other.scope;
  return std::lexicographical_compare(tokens.begin(), tokens.end(), other.tokens.begin(), other.tokens.end());
}

int StateCache::Prefix::common(const Prefix& other) const {
  return scope == other.scope ? common_prefix(tokens, other.tokens) : 0;
}

StateCache::StateCache(const StateLayout& layout) : layout_(layout), slots_(layout.slots) {
  for (StateId id = layout.slots - 1; id >= 0; --id) free_.push_back(id);
}

int StateCache::known(const Prefix& prefix) const {
  const auto after = snapshots_.lower_bound(prefix);
  return std::max(after == snapshots_.begin() ? 0 : prefix.common(std::prev(after)->first),
                  after == snapshots_.end() ? 0 : prefix.common(after->first));
}

int StateCache::resumable(Prefix prefix) const {
  // Whatever sorts between a snapshot and a prefix that extends it starts with that snapshot too.
  while (!prefix.tokens.empty()) {
    const auto after = snapshots_.upper_bound(prefix);
    if (after == snapshots_.begin()) break;
    const Prefix& before = std::prev(after)->first;
    const int common = prefix.common(before);
    if (common == std::ssize(before.tokens)) return common;
    prefix.tokens = prefix.tokens.first(common);
  }
  return 0;
}

StateTable StateCache::attach(const Prefix& prefix) {
  if (prefix.tokens.empty()) return {.scope = prefix.scope};
  const StateId id = snapshots_.find(prefix)->second;
  hold(id);
  const auto position = static_cast<int>(prefix.tokens.size());
  return {.slot = id, .position = position, .kept = position, .scope = prefix.scope};
}

bool StateCache::reserve(StateTable& table) {
  if (table.next != kFreshState) return true;
  const bool is_sole_holder = table.slot != kFreshState && slots_[table.slot].holders == 1;
  if (is_sole_holder && (slots_[table.slot].tokens.empty() || used_slots() == layout_.slots)) {
    forget(table.slot);
    table.next = table.slot;
    return true;
  }
  if (used_slots() == layout_.slots) return false;
  table.next = take();
  return true;
}

int StateCache::spare_slots() const {
  const auto free = static_cast<int>(free_.size());
  return std::clamp(layout_.slots / kSlotsPerDraft, free, free + idle_slots());
}

void StateCache::reserve_drafts(StateTable& table, int count) {
  while (std::ssize(table.drafts) < count) table.drafts.push_back(take());
}

void StateCache::advance(StateTable& table, int rows) {
  if (table.next != table.slot) drop(table.slot);
  table.slot = std::exchange(table.next, kFreshState);
  table.position += rows;
}

void StateCache::drop_drafts(StateTable& table, int accepted) {
  if (accepted > 0) table.next = std::exchange(table.drafts[accepted - 1], kFreshState);
  for (const StateId id : std::exchange(table.drafts, {})) drop(id);
}

void StateCache::keep(StateTable& table, std::span<const RowKey> tokens) {
  table.kept = table.position;
  if (table.slot == kFreshState) return;
  if (const auto twin = snapshots_.find({table.scope, tokens}); twin != snapshots_.end()) {
    hold(twin->second);  // which counts as a use
    return drop(twin->second);
  }
  Slot& slot = slots_[table.slot];
  slot.scope = table.scope;
  slot.tokens.assign(tokens.begin(), tokens.end());
  snapshots_.emplace(Prefix{slot.scope, slot.tokens}, table.slot);
}

void StateCache::release(StateTable& table, std::span<const RowKey> written) {
  if (table.position == std::ssize(written)) keep(table, written);
  drop_drafts(table, 0);
  if (table.next != table.slot) drop(table.next);
  drop(table.slot);
}

StateId StateCache::locate(const Prefix& prefix) const {
  const auto found = snapshots_.find(prefix);
  return found == snapshots_.end() ? kFreshState : found->second;
}

StateId StateCache::adopt(const Prefix& prefix) {
  if (const StateId known = locate(prefix); known != kFreshState) {
    hold(known);
    drop(known);
    return kFreshState;
  }
  if (used_slots() == layout_.slots) return kFreshState;
  StateTable table{.slot = take(), .scope = prefix.scope};
  keep(table, prefix.tokens);
  drop(table.slot);
  return table.slot;
}

StateId StateCache::take() {
  StateId id = kFreshState;
  if (free_.empty()) {
    id = idle_.extract(idle_.begin()).mapped();
    forget(id);
  } else {
    id = free_.back();
    free_.pop_back();
  }
  slots_[id].holders = 1;
  return id;
}

void StateCache::hold(StateId id) {
  if (slots_[id].holders++ == 0) idle_.erase(slots_[id].idle_since);
}

void StateCache::drop(StateId id) {
  if (id == kFreshState || --slots_[id].holders > 0) return;
  if (slots_[id].tokens.empty()) return free_.push_back(id);
  slots_[id].idle_since = ++clock_;
  idle_.emplace(clock_, id);
}

void StateCache::forget(StateId id) {
  const std::vector<RowKey> tokens = std::exchange(slots_[id].tokens, {});
  snapshots_.erase({slots_[id].scope, tokens});
}

}  // namespace ingot
