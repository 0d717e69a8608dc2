#pragma once

#include <set>

#include "plan/batch.hpp"

namespace ingot {

/// The unused pages of one cache group. A page that was never used goes out last, because on the CPU it
/// costs no memory until then.
class PagePool {
 public:
  /// `pages` includes the null page.
  explicit PagePool(int pages) : end_(pages) {}

  int capacity() const { return end_ - 1; }
  int available() const { return static_cast<int>(returned_.size()) + end_ - untouched_; }
  /// The page after `previous` if that has been returned, else the lowest. One must be available.
  PageId take(PageId previous);
  void give_back(PageId page) { returned_.insert(page); }

 private:
  std::set<PageId> returned_;
  PageId untouched_ = kNullPage + 1;
  PageId end_;
};

}  // namespace ingot
