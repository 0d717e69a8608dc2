#include "runtime/cache/page_pool.hpp"

#include <algorithm>

namespace ingot {

PagePool::PagePool(int pages) : capacity_(pages - 1), available_(capacity_) {
  if (capacity_ > 0) runs_[kNullPage + 1] = pages;
}

PageId PagePool::take(PageId previous) {
  auto run = previous + 1 < untouched_ ? runs_.find(previous + 1) : runs_.end();
  if (run == runs_.end()) run = runs_.begin();
  return take_from(run, run->first);
}

PageId PagePool::take_with_room(PageId previous, const std::function<bool(PageId)>& may_grow) {
  auto run = previous == kNullPage ? runs_.end() : runs_.upper_bound(previous);
  if (run != runs_.end() && (run->first == previous + 1 || !may_grow(run->first - 1))) {
    return take_from(run, run->first);
  }
  const auto length = [](const Runs::value_type& one) { return one.second - one.first; };
  run = std::max_element(runs_.begin(), runs_.end(), [&](auto& a, auto& b) { return length(a) < length(b); });
  return take_from(run, run->first + (may_grow(run->first - 1) ? length(*run) / 2 : 0));
}

void PagePool::give_back(PageId page) {
  const auto after = runs_.extract(page + 1);
  const PageId end = after ? after.mapped() : page + 1;
  const auto next = runs_.lower_bound(page);
  const bool extends = next != runs_.begin() && std::prev(next)->second == page;
  runs_[extends ? std::prev(next)->first : page] = end;
  ++available_;
}

PageId PagePool::take_from(Runs::iterator run, PageId page) {
  if (page + 1 < run->second) runs_[page + 1] = run->second;
  run->second = page;
  if (run->first == page) runs_.erase(run);
  untouched_ = std::max(untouched_, page + 1);
  --available_;
  return page;
}

}  // namespace ingot
