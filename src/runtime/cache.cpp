#include "runtime/cache.hpp"

#include <algorithm>

#include "base/numbers.hpp"

namespace ingot {

int Cache::attach(PageTables& tables, std::span<const Token> tokens) {
  std::vector<GroupCache::Path> paths;
  for (GroupCache& group : groups_) paths.push_back(group.find(tokens));
  // A window group that can resume at one position may be unable to at an earlier one.
  int position = static_cast<int>(tokens.size());
  for (int before = -1; before != position;) {
    before = position;
    for (size_t g = 0; g < groups_.size(); ++g) position = groups_[g].resumable(paths[g], position);
  }
  for (size_t g = 0; g < groups_.size(); ++g) tables.push_back(groups_[g].attach(paths[g], position));
  return position;
}

void Cache::add_demand(const PageTables& tables, int tokens, std::vector<int>& pages) const {
  pages.resize(groups_.size());
  for (size_t g = 0; g < groups_.size(); ++g) pages[g] += groups_[g].demand(tables[g], tokens, rows_);
}

bool Cache::can_supply(const std::vector<int>& pages) const {
  for (size_t g = 0; g < groups_.size(); ++g) {
    if (pages[g] > groups_[g].available_pages()) return false;
  }
  return true;
}

bool Cache::grow(PageTables& tables, int tokens) {
  for (size_t g = 0; g < groups_.size(); ++g) {
    if (!groups_[g].grow(tables[g], tokens)) return false;
  }
  return true;
}

std::vector<std::vector<PageId>> Cache::pages_of(const PageTables& tables, int position, int length) const {
  std::vector<std::vector<PageId>> pages(groups_.size());
  for (size_t g = 0; g < groups_.size(); ++g) {
    const GroupLayout& layout = groups_[g].layout();
    const auto first = tables[g].pages.begin();
    pages[g].assign(first, first + ceil_div(position + length, layout.page_tokens));
    // An earlier step in flight may be all that still holds these.
    std::fill(pages[g].begin() + tables[g].first, pages[g].begin() + layout.first_page(position), kNullPage);
  }
  return pages;
}

void Cache::commit(PageTables& tables, std::span<const Token> written) {
  for (size_t g = 0; g < groups_.size(); ++g) groups_[g].commit(tables[g], written);
}

void Cache::publish_tail(const PageTables& tables, std::span<const Token> written) {
  for (size_t g = 0; g < tables.size(); ++g) groups_[g].publish_tail(tables[g], written);
}

void Cache::release(PageTables& tables, std::span<const Token> written) {
  publish_tail(tables, written);
  for (size_t g = 0; g < tables.size(); ++g) groups_[g].release(tables[g]);
  tables.clear();
}

void Cache::measure(ModelStats& stats) const {
  stats.cache_bytes = stats.cache_used_bytes = stats.cache_idle_bytes = 0;
  for (const GroupCache& group : groups_) {
    const int64_t page_bytes = group.layout().page_bytes;
    stats.cache_bytes += (group.used_pages() + group.available_pages()) * page_bytes;
    stats.cache_used_bytes += group.used_pages() * page_bytes;
    stats.cache_idle_bytes += group.idle_pages() * page_bytes;
  }
}

void add_copies(const PageTables& tables, std::vector<PageCopy>& copies) {
  for (int g = 0; g < std::ssize(tables); ++g) {
    const PageTable& table = tables[g];
    if (table.source != kNullPage) copies.push_back({g, table.source, table.pages[table.published]});
  }
}

}  // namespace ingot
