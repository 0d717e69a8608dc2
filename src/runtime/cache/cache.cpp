#include "runtime/cache/cache.hpp"

#include <algorithm>
#include <limits>

#include "base/numbers.hpp"

namespace ingot {
namespace {

std::optional<CacheCell> cell_if_any(int32_t group, int32_t id) {
  if (id == (group == kStateGroup ? kFreshState : kNullPage)) return std::nullopt;
  return CacheCell{group, id};
}

}  // namespace

int Tables::next_stop() const {
  // The first mark that lies ahead, and far enough from the last snapshot.
  const auto mark =
      state ? marks.lower_bound(std::max(state->kept + kWorthSharing, state->position + 1)) : marks.end();
  return mark == marks.end() ? std::numeric_limits<int>::max() : *mark;
}

int Cache::attach(Tables& tables, const CacheScope& scope, std::span<const RowKey> tokens,
                  const std::function<int(int)>& last_cut) {
  std::vector<GroupCache::Path> paths;
  int seen = states_.known({scope, tokens});
  for (GroupCache& group : groups_)
    seen = std::max(seen, paths.emplace_back(group.find(scope, tokens)).tokens);
  // A window or a state that can resume at one position may be unable to at an earlier one.
  int position = seen;
  for (int before = -1; before != position;) {
    before = position;
    position = last_cut(position);
    for (size_t g = 0; g < groups_.size(); ++g) position = groups_[g].resumable(paths[g], position);
    if (recurrent()) position = states_.resumable({scope, tokens.first(position)});
  }
  tables = {.attached = true, .marks = {position, seen}};
  for (size_t g = 0; g < groups_.size(); ++g) tables.pages.push_back(groups_[g].attach(paths[g], position));
  if (recurrent()) tables.state = states_.attach({scope, tokens.first(position)});
  return position;
}

void Cache::add_demand(const Tables& tables, int tokens, std::vector<int>& pages) const {
  pages.resize(groups_.size());
  for (size_t g = 0; g < groups_.size(); ++g) pages[g] += groups_[g].demand(tables.pages[g], tokens, rows_);
}

bool Cache::can_supply(const std::vector<int>& pages) const {
  for (size_t g = 0; g < groups_.size(); ++g) {
    if (pages[g] > groups_[g].available_pages()) return false;
  }
  return true;
}

bool Cache::grow(Tables& tables, int tokens) {
  for (size_t g = 0; g < groups_.size(); ++g) {
    if (!groups_[g].grow(tables.pages[g], tokens)) return false;
  }
  return !tables.state || states_.reserve(*tables.state);
}

void Cache::reserve_drafts(Tables& tables, int count) {
  if (tables.state) states_.reserve_drafts(*tables.state, count);
}

void Cache::place(const Tables& tables, Segment& segment) const {
  segment.pages.reserve(groups_.size());
  for (size_t g = 0; g < groups_.size(); ++g) {
    const GroupLayout& layout = groups_[g].layout();
    const PageTable& table = tables.pages[g];
    const int count = ceil_div(segment.position + segment.length, layout.page_tokens);
    std::vector<PageId>& pages = segment.pages.emplace_back(table.pages.begin(), table.pages.begin() + count);
    // An earlier step in flight may be all that still holds these.
    std::fill(pages.begin() + table.first, pages.begin() + layout.first_page(segment.position), kNullPage);
  }
  if (!tables.state) return;
  segment.state_in = tables.state->slot;
  segment.state_out = tables.state->next;
  segment.draft_states = tables.state->drafts;
}

void Cache::advance(Tables& tables, int rows) {
  if (tables.state) states_.advance(*tables.state, rows);
}

void Cache::drop_drafts(Tables& tables, int accepted) {
  if (tables.state) states_.drop_drafts(*tables.state, accepted);
}

void Cache::keep(Tables& tables, std::span<const RowKey> scheduled) {
  tables.marks.insert(static_cast<int>(scheduled.size()));
  if (tables.state) states_.keep(*tables.state, scheduled);
}

void Cache::commit(Tables& tables, std::span<const RowKey> written) {
  for (size_t g = 0; g < groups_.size(); ++g) groups_[g].commit(tables.pages[g], written, tables.marks);
}

void Cache::publish_tail(const Tables& tables, std::span<const RowKey> written) {
  for (size_t g = 0; g < tables.pages.size(); ++g) groups_[g].publish_tail(tables.pages[g], written);
}

void Cache::release(Tables& tables, std::span<const RowKey> written) {
  publish_tail(tables, written);
  for (size_t g = 0; g < tables.pages.size(); ++g) groups_[g].release(tables.pages[g]);
  if (tables.state) states_.release(*tables.state, written);
  tables = {};
}

std::optional<CacheCell> Cache::locate(int32_t group, const CacheScope& scope,
                                       std::span<const RowKey> tokens) {
  return cell_if_any(
      group, group == kStateGroup ? states_.locate({scope, tokens}) : groups_[group].locate(scope, tokens));
}

std::optional<CacheCell> Cache::adopt(int32_t group, const CacheScope& scope,
                                      std::span<const RowKey> tokens) {
  return cell_if_any(
      group, group == kStateGroup ? states_.adopt({scope, tokens}) : groups_[group].adopt(scope, tokens));
}

bool Cache::rewinds() const {
  const auto has_window = [](const GroupCache& group) { return group.layout().window > 0; };
  return !recurrent() && std::ranges::none_of(groups_, has_window);
}

Cache Cache::emptied() const {
  std::vector<GroupLayout> layouts;
  for (const GroupCache& group : groups_) layouts.push_back(group.layout());
  return {layouts, states_.layout(), rows_};
}

void Cache::measure(ModelStats& stats) const {
  const StateLayout& states = states_.layout();
  stats.cache_bytes = states.slots * states.slot_bytes;
  stats.cache_used_bytes = states_.used_slots() * states.slot_bytes;
  stats.cache_idle_bytes = states_.idle_slots() * states.slot_bytes;
  for (const GroupCache& group : groups_) {
    const int64_t page_bytes = group.layout().page_bytes;
    stats.cache_bytes += (group.used_pages() + group.available_pages()) * page_bytes;
    stats.cache_used_bytes += group.used_pages() * page_bytes;
    stats.cache_idle_bytes += group.idle_pages() * page_bytes;
  }
}

void add_copies(const Tables& tables, std::vector<PageCopy>& copies) {
  for (int g = 0; g < std::ssize(tables.pages); ++g) {
    const PageTable& table = tables.pages[g];
    if (table.source != kNullPage) copies.push_back({g, table.source, table.pages[table.published]});
  }
}

}  // namespace ingot
