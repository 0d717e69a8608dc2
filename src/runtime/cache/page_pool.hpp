#pragma once

#include <functional>
#include <map>

#include "plan/batch.hpp"

namespace ingot {

/// The unused pages of one cache group. One must be available to be taken.
class PagePool {
 public:
  /// `pages` includes the null page.
  explicit PagePool(int pages);

  int capacity() const { return capacity_; }
  int available() const { return available_; }
  /// The page after `previous` if that has been returned, else the lowest. A page that was never used goes
  /// out last, because on the CPU it costs no memory until then.
  PageId take(PageId previous);
  /// The nearest page after `previous`, unless another sequence `may_grow` from the page before that one.
  /// Such a sequence, like a new one, starts in the longest free run, and leaves half of it to one that may
  /// grow there.
  PageId take_with_room(PageId previous, const std::function<bool(PageId)>& may_grow);
  void give_back(PageId page);

 private:
  using Runs = std::map<PageId, PageId>;  // from the first page of each to its end

  PageId take_from(Runs::iterator run, PageId page);

  Runs runs_;
  PageId untouched_ = kNullPage + 1;  // above every page that has gone out
  int capacity_;
  int available_;
};

}  // namespace ingot
