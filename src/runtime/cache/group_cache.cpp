#include "runtime/cache/group_cache.hpp"

#include <algorithm>
#include <utility>

#include "base/numbers.hpp"

namespace ingot {
namespace {

/// A prompt may depart a little before a mark, as when its last words are tokenized anew.
constexpr int kMarkSlack = 16;

}  // namespace

PagePool::PagePool(int pages) : capacity_(pages - 1), available_(capacity_) {
  if (capacity_ > 0) runs_[kNullPage + 1] = pages;
}

PageId PagePool::take(PageId previous) {
  auto run = previous + 1 < untouched_ ? runs_.find(previous + 1) : runs_.end();
  if (run == runs_.end()) run = runs_.begin();
  const auto [page, end] = *run;
  if (page + 1 < end) runs_[page + 1] = end;
  runs_.erase(run);
  untouched_ = std::max(untouched_, page + 1);
  --available_;
  return page;
}

/// Joins the page with the free runs on either side of it.
void PagePool::give_back(PageId page) {
  const auto after = runs_.extract(page + 1);
  const PageId end = after ? after.mapped() : page + 1;
  const auto next = runs_.lower_bound(page);
  const bool extends = next != runs_.begin() && std::prev(next)->second == page;
  runs_[extends ? std::prev(next)->first : page] = end;
  ++available_;
}

int GroupLayout::peak_pages(int tokens, int rows) const {
  const int all = ceil_div(tokens, page_tokens);
  if (window == 0 || window >= tokens) return all;
  return std::min(all, ceil_div(window - 1 + rows, page_tokens) + 1);
}

int GroupLayout::first_page(int position) const {
  return window == 0 ? 0 : std::max(0, position - window + 1) / page_tokens;
}

GroupCache::Path GroupCache::find(const CacheScope& scope, std::span<const RowKey> tokens) {
  Path path{.scope = scope};
  const PrefixTree::Node* node = tree_.find_scope(scope);
  while (node != nullptr && path.tokens < std::ssize(tokens)) {
    const auto rest = tokens.subspan(path.tokens);
    const auto match = tree_.closest(node, rest.first(std::min<size_t>(rest.size(), layout_.page_tokens)));
    if (match.node == nullptr) break;
    path.nodes.push_back(match.node);
    path.tokens += match.tokens;
    if (match.tokens < layout_.page_tokens) break;
    node = match.node;
  }
  return path;
}

int GroupCache::resumable(const Path& path, int position) const {
  position = std::min(position, path.tokens);
  for (int i = ceil_div(position, layout_.page_tokens) - 1; i >= layout_.first_page(position); --i) {
    if (path.nodes[i]->page == kNullPage) position = i * layout_.page_tokens;
  }
  return position;
}

PageTable GroupCache::attach(const Path& path, int position) {
  const int whole = position / layout_.page_tokens;
  PageTable table{.pages = std::vector<PageId>(whole, kNullPage),
                  .first = layout_.first_page(position),
                  .published = whole,
                  .tip = whole > 0 ? path.nodes[whole - 1] : tree_.add_scope(path.scope)};
  ++table.tip->pins;
  for (int i = table.first; i < whole; ++i) {
    table.pages[i] = path.nodes[i]->page;
    hold(table.pages[i]);
  }
  if (position % layout_.page_tokens != 0) {
    table.source = path.nodes[whole]->page;
    hold(table.source);
  }
  return table;
}

int GroupCache::demand(const PageTable& table, int tokens, int rows) const {
  const int peak =
      std::min(ceil_div(tokens, layout_.page_tokens) - table.first, layout_.peak_pages(tokens, rows));
  return std::max(0, peak - (static_cast<int>(table.pages.size()) - table.first));
}

bool GroupCache::grow(PageTable& table, int tokens) {
  while (std::ssize(table.pages) * layout_.page_tokens < tokens) {
    if (available_pages() == 0) return false;
    table.pages.push_back(take(table.pages.empty() ? kNullPage : table.pages.back()));
  }
  return true;
}

void GroupCache::commit(PageTable& table, std::span<const RowKey> written, const Marks& marks) {
  const size_t page_tokens = layout_.page_tokens;
  if (const PageId source = std::exchange(table.source, kNullPage); source != kNullPage) {
    const PrefixTree::Node* node = pages_[source].node;
    if (layout_.spends_tails && node != nullptr && node->tokens.size() < page_tokens) forget(source);
    drop(source);
  }
  for (; (table.published + 1) * page_tokens <= written.size(); ++table.published) {
    const auto tokens = written.subspan(table.published * page_tokens, page_tokens);
    PrefixTree::Node* node = publish(table.tip, tokens, table.pages[table.published]);
    ++node->pins;
    --table.tip->pins;
    table.tip = node;
  }
  for (; table.first < layout_.first_page(static_cast<int>(written.size())); ++table.first) {
    drop(std::exchange(table.pages[table.first], kNullPage), is_needed(table.first, marks));
  }
}

void GroupCache::publish_tail(const PageTable& table, std::span<const RowKey> written) {
  const auto tail = written.subspan(static_cast<size_t>(table.published) * layout_.page_tokens);
  if (tail.empty() || table.source != kNullPage) return;
  const auto known = tree_.closest(table.tip, tail);
  if (known.tokens == std::ssize(tail) && known.node->page != kNullPage) return;
  publish(table.tip, tail, table.pages[table.published]);
}

void GroupCache::release(const PageTable& table) {
  if (table.source != kNullPage) drop(table.source);
  // From the end, so that a prefix outlives what follows it. Where the tree has another sequence's page for
  // the same tokens, ours takes its place for the same reason.
  PrefixTree::Node* node = table.tip;
  for (int i = static_cast<int>(table.pages.size()) - 1; i >= table.first; --i) {
    const PageId page = table.pages[i];
    if (i < table.published) {
      replace(node, page);
      node = node->parent;
    }
    drop(page);
  }
  --table.tip->pins;
  tree_.prune(table.tip);
}

PageId GroupCache::locate(const CacheScope& scope, std::span<const RowKey> tokens) {
  const Path path = find(scope, tokens);
  return path.tokens == std::ssize(tokens) ? path.nodes.back()->page : kNullPage;
}

PageId GroupCache::adopt(const CacheScope& scope, std::span<const RowKey> tokens) {
  if (const PageId known = locate(scope, tokens); known != kNullPage) {
    hold(known);
    drop(known);
    return kNullPage;
  }
  if (available_pages() == 0) return kNullPage;
  const size_t page_tokens = layout_.page_tokens;
  PrefixTree::Node* parent = tree_.add_scope(scope);
  for (; tokens.size() > page_tokens; tokens = tokens.subspan(page_tokens))
    parent = tree_.child(parent, tokens.first(page_tokens));
  ++parent->pins;
  const PageId page = take(parent->page);
  publish(parent, tokens, page);
  --parent->pins;
  drop(page);
  return page;
}

PageId GroupCache::take(PageId previous) {
  if (pool_.available() == 0) forget(pages_[kNullPage].newer);  // the oldest idle page
  const PageId page = pool_.take(previous);
  if (page >= std::ssize(pages_)) pages_.resize(page + 1);
  pages_[page].holders = 1;
  return page;
}

/// `parent` is pinned. If another sequence holds a page for these tokens, `page` stays private.
PrefixTree::Node* GroupCache::publish(PrefixTree::Node* parent, std::span<const RowKey> tokens, PageId page) {
  if (pages_[page].node != nullptr) forget(page);  // it was published when it held fewer tokens
  const auto known = tree_.closest(parent, tokens);
  const bool extends_known = known.node != nullptr && known.tokens == std::ssize(known.node->tokens) &&
                             known.tokens < std::ssize(tokens);
  if (extends_known) forget(known.node->page);

  PrefixTree::Node* node = tree_.child(parent, tokens);
  if (node->page == kNullPage || pages_[node->page].holders == 0) replace(node, page);
  return node;
}

void GroupCache::replace(PrefixTree::Node* node, PageId page) {
  if (node->page == page) return;
  ++node->pins;
  if (node->page != kNullPage) forget(node->page);
  --node->pins;
  node->page = page;
  pages_[page].node = node;
}

/// Whether resuming at one of `marks` reads the page at `index` of a table.
bool GroupCache::is_needed(int index, const Marks& marks) const {
  const auto mark = marks.upper_bound(index * layout_.page_tokens);
  return mark != marks.end() && layout_.first_page(*mark - kMarkSlack) <= index;
}

void GroupCache::hold(PageId page) {
  if (pages_[page].holders++ == 0) leave_ring(page);
}

/// A page that becomes idle joins the ring as its newest if it `is_useful`, and else as its oldest.
void GroupCache::drop(PageId page, bool is_useful) {
  Page& entry = pages_[page];
  if (--entry.holders > 0) return;
  if (entry.node == nullptr) return pool_.give_back(page);
  entry.older = is_useful ? pages_[kNullPage].older : kNullPage;
  entry.newer = std::exchange(pages_[entry.older].newer, page);
  pages_[entry.newer].older = page;
  ++idle_;
}

/// Takes a page out of the tree, and frees it if it was idle.
void GroupCache::forget(PageId page) {
  PrefixTree::Node* node = std::exchange(pages_[page].node, nullptr);
  node->page = kNullPage;
  tree_.prune(node);
  if (pages_[page].holders > 0) return;
  leave_ring(page);
  pool_.give_back(page);
}

void GroupCache::leave_ring(PageId page) {
  const Page& entry = pages_[page];
  pages_[entry.older].newer = entry.newer;
  pages_[entry.newer].older = entry.older;
  --idle_;
}

}  // namespace ingot
