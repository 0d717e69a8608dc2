#include "runtime/page_pool.hpp"

namespace ingot {

PageId PagePool::take(PageId previous) {
  if (returned_.empty()) return untouched_++;
  const auto next = returned_.find(previous + 1);
  return returned_.extract(next != returned_.end() ? next : returned_.begin()).value();
}

}  // namespace ingot
