#pragma once

#include <map>
#include <set>
#include <span>
#include <vector>

#include "plan/batch.hpp"
#include "runtime/cache/prefix_tree.hpp"

namespace ingot {

/// The unused pages of one cache group. One must be available to be taken.
class PagePool {
 public:
  /// `pages` includes the null page.
  explicit PagePool(int pages);

  int capacity() const { return capacity_; }
  int available() const { return available_; }
  /// The page after `previous` if that has been returned, else the lowest. A page that was never used goes
  /// out last, because on the CPU and on MLX it costs no memory until then.
  PageId take(PageId previous);
  void give_back(PageId page);

 private:
  std::map<PageId, PageId> runs_;     // of free pages, from the first of each to its end
  PageId untouched_ = kNullPage + 1;  // above every page that has gone out
  int capacity_;
  int available_;
};

struct GroupLayout {
  int window = 0;  // 0 for full attention
  int page_tokens = 0;
  int64_t page_bytes = 0;
  int pages = 0;  // in the pool, the null page included
  /// A partial page is forgotten once a sequence has copied it, as suits those that end in wrong guesses.
  bool spends_tails = false;

  /// The most pages that a sequence holds on its way to `tokens`, in steps of at most `rows`.
  int peak_pages(int tokens, int rows) const;
  /// The smallest pool that can run such a sequence: it has the null page and the source of a copy too.
  int least_pool(int tokens, int rows) const { return peak_pages(tokens, rows) + 2; }
  /// The first page that a query at `position` reads.
  int first_page(int position) const;
};

/// The positions of a sequence at which later prompts are likely to resume.
using Marks = std::set<int>;

/// What one sequence holds in one group.
struct PageTable {
  std::vector<PageId> pages;
  int first = 0;                    // the pages before this one have left the window, and are null
  int published = 0;                // whole pages that the tree knows
  PrefixTree::Node* tip = nullptr;  // the last of those, or the node of its scope
  PageId source = kNullPage;        // held until it has been copied to `pages[published]`
};

/// The pages of one cache group: who holds them, and which prefixes they stand for.
///
/// A page has one writer, which only appends. Others share it once it is whole, and copy it before that. A
/// page that only the tree knows is idle, and idle pages are reused least recently used first. Those
/// that left a window go before all others, unless a mark needs them: else one long prompt would flush the
/// pool.
class GroupCache {
 public:
  /// The nodes along the longest known prefix of some tokens.
  struct Path {
    std::vector<PrefixTree::Node*> nodes;
    int tokens = 0;
    CacheScope scope{};
  };

  explicit GroupCache(const GroupLayout& layout) : layout_(layout), pool_(layout.pages) {}

  const GroupLayout& layout() const { return layout_; }
  int idle_pages() const { return idle_; }
  int available_pages() const { return pool_.available() + idle_; }
  int used_pages() const { return pool_.capacity() - available_pages(); }
  size_t tree_nodes() const { return tree_.size(); }

  Path find(const CacheScope& scope, std::span<const RowKey> tokens);
  /// The last position, up to `position`, for which `path` still has every page that a query there reads.
  int resumable(const Path& path, int position) const;
  /// The table of a sequence that starts at a resumable `position`.
  PageTable attach(const Path& path, int position);
  /// How many more pages the sequence will hold, at most, on its way to `tokens`.
  int demand(const PageTable& table, int tokens, int rows) const;
  /// Extends the table to cover `tokens` positions. False if the pages ran out on the way.
  bool grow(PageTable& table, int tokens);
  /// Publishes the whole pages of `written`, the tokens whose steps have ended, and frees those that have
  /// left the window.
  void commit(PageTable& table, std::span<const RowKey> written, const Marks& marks);
  /// Publishes the committed tokens after the last whole page.
  void publish_tail(const PageTable& table, std::span<const RowKey> written);
  void release(const PageTable& table);

  /// The page that holds the last of `tokens`, or the null page.
  PageId locate(const CacheScope& scope, std::span<const RowKey> tokens);
  /// Publishes an idle page for the last of `tokens`, which the caller must fill before the next step.
  /// Returns the null page if there is one already, which counts as a use of it, or if none is available.
  PageId adopt(const CacheScope& scope, std::span<const RowKey> tokens);

 private:
  /// Idle pages form a ring through the null page's entry, from the oldest to the newest.
  struct Page {
    int holders = 0;
    PrefixTree::Node* node = nullptr;
    PageId older = kNullPage;
    PageId newer = kNullPage;
  };

  /// One must be available.
  PageId take(PageId previous);
  PrefixTree::Node* publish(PrefixTree::Node* parent, std::span<const RowKey> tokens, PageId page);
  void replace(PrefixTree::Node* node, PageId page);
  bool is_needed(int index, const Marks& marks) const;
  void hold(PageId page);
  void drop(PageId page, bool is_useful = true);
  void forget(PageId page);
  void leave_ring(PageId page);

  GroupLayout layout_;
  PagePool pool_;
  PrefixTree tree_;
  std::vector<Page> pages_{1};  // grows with the highest id in use
  int idle_ = 0;
};

}  // namespace ingot
