#include "runtime/memory/budget.hpp"

#include <algorithm>

namespace ingot {

int64_t less_margin(int64_t free_bytes) {
  constexpr int64_t kLeastMargin = 256 << 20;
  return free_bytes - std::min(std::max(free_bytes / 16, kLeastMargin), free_bytes / 4);
}

Budget::Budget(const Device& device, int64_t bytes) : device_(device), left_bytes_(bytes) {
  const int64_t free_bytes = device.free_bytes();
  is_all_that_is_free_ = bytes == 0 || bytes > free_bytes;
  if (is_all_that_is_free_) left_bytes_ = less_margin(free_bytes);
}

int64_t Budget::left_bytes() const {
  const std::lock_guard lock(mutex_);
  return left_bytes_;
}

Budget::Lease::Lease(Budget& budget, const Plan& plan, MemoryRequest request) : budget_(budget) {
  const std::lock_guard lock(budget.mutex_);
  if (request.budget_bytes == 0 || request.budget_bytes > budget.left_bytes_)
    request.budget_bytes = budget.left_bytes_;
  plan_ = plan_memory(budget.device_, plan, request);
  budget.left_bytes_ -= plan_.total_bytes();
}

Budget::Lease::~Lease() {
  const std::lock_guard lock(budget_.mutex_);
  budget_.left_bytes_ += plan_.total_bytes();
}

}  // namespace ingot
