#pragma once

#include <deque>
#include <span>
#include <vector>

#include "ingot/model.hpp"
#include "runtime/group_cache.hpp"

namespace ingot {

/// What one sequence holds in each cache group. Empty while it holds nothing.
using PageTables = std::vector<PageTable>;

/// All cache groups of a model, moved in step.
class Cache {
 public:
  /// `rows` is the most that one step adds to a sequence.
  Cache(std::span<const GroupLayout> groups, int rows) : groups_(groups.begin(), groups.end()), rows_(rows) {}

  /// Fills `tables` with the longest prefix of `tokens` at which every group can resume, and returns its
  /// length.
  int attach(PageTables& tables, std::span<const Token> tokens);
  /// Adds to `pages`, which has a count for each group, what the sequence needs to reach `tokens`.
  void add_demand(const PageTables& tables, int tokens, std::vector<int>& pages) const;
  bool can_supply(const std::vector<int>& pages) const;
  /// Extends the tables to cover `tokens` positions, evicting idle pages. False if that is not enough.
  bool grow(PageTables& tables, int tokens);
  /// The page tables of a segment, as a device takes them.
  std::vector<std::vector<PageId>> pages_of(const PageTables& tables, int position, int length) const;
  /// See `GroupCache`.
  void commit(PageTables& tables, std::span<const Token> written);
  void publish_tail(const PageTables& tables, std::span<const Token> written);
  /// Leaves what was written to the prefix cache. No step in flight may use the pages.
  void release(PageTables& tables, std::span<const Token> written);

  /// Sets the cache's sizes in `stats`.
  void measure(ModelStats& stats) const;

 private:
  std::deque<GroupCache> groups_;
  int rows_;
};

/// Adds the copies that must run before a sequence's first segment.
void add_copies(const PageTables& tables, std::vector<PageCopy>& copies);

}  // namespace ingot
