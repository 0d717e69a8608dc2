#include "runtime/state_cache.hpp"

#include <utility>

#include "runtime/prefix_tree.hpp"

namespace ingot {

StateCache::StateCache(const StateLayout& layout) : layout_(layout), slots_(layout.slots) {
  for (StateId id = layout.slots - 1; id >= 0; --id) free_.push_back(id);
}

int StateCache::known(std::span<const RowKey> tokens) const {
  const auto after = snapshots_.lower_bound(tokens);
  return std::max(after == snapshots_.begin() ? 0 : common_prefix(std::prev(after)->first, tokens),
                  after == snapshots_.end() ? 0 : common_prefix(after->first, tokens));
}

int StateCache::resumable(std::span<const RowKey> tokens) const {
  // Whatever sorts between a prefix and `tokens` starts with that prefix too.
  for (auto after = snapshots_.upper_bound(tokens); after != snapshots_.begin();
       after = snapshots_.upper_bound(tokens)) {
    const std::vector<RowKey>& before = std::prev(after)->first;
    const int common = common_prefix(before, tokens);
    if (common == std::ssize(before)) return common;
    tokens = tokens.first(common);
  }
  return 0;
}

StateTable StateCache::attach(std::span<const RowKey> tokens) {
  if (tokens.empty()) return {};
  const StateId id = snapshots_.find(tokens)->second;
  hold(id);
  const auto position = static_cast<int>(tokens.size());
  return {.slot = id, .position = position, .kept = position};
}

bool StateCache::reserve(StateTable& table) {
  if (table.next != kFreshState) return true;
  const bool is_sole_holder = table.slot != kFreshState && slots_[table.slot].holders == 1;
  if (is_sole_holder && (slots_[table.slot].tokens == nullptr || used_slots() == layout_.slots)) {
    forget(table.slot);
    table.next = table.slot;
    return true;
  }
  if (used_slots() == layout_.slots) return false;
  table.next = take();
  return true;
}

bool StateCache::reserve_apart(StateTable& table) {
  if (table.next == table.slot && used_slots() < layout_.slots) table.next = take();
  return table.next != table.slot;
}

void StateCache::advance(StateTable& table, int rows) {
  if (table.next != table.slot) drop(table.slot);
  table.slot = std::exchange(table.next, kFreshState);
  table.position += rows;
}

void StateCache::undo(StateTable& table) {
  drop(std::exchange(table.next, kFreshState));
}

void StateCache::keep(StateTable& table, std::span<const RowKey> tokens) {
  table.kept = table.position;
  if (table.slot == kFreshState) return;
  if (const auto twin = snapshots_.find(tokens); twin != snapshots_.end()) {
    hold(twin->second);  // which counts as a use
    return drop(twin->second);
  }
  const auto added = snapshots_.emplace(std::vector(tokens.begin(), tokens.end()), table.slot).first;
  slots_[table.slot].tokens = &added->first;
}

void StateCache::release(StateTable& table, std::span<const RowKey> written) {
  if (table.position == std::ssize(written)) keep(table, written);
  if (table.next != table.slot) drop(table.next);
  drop(table.slot);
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
  if (slots_[id].tokens == nullptr) return free_.push_back(id);
  slots_[id].idle_since = ++clock_;
  idle_.emplace(clock_, id);
}

void StateCache::forget(StateId id) {
  if (const auto* tokens = std::exchange(slots_[id].tokens, nullptr))
    snapshots_.erase(snapshots_.find(*tokens));
}

}  // namespace ingot
