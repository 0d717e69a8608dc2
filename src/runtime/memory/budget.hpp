#pragma once

#include <cstdint>
#include <mutex>

#include "runtime/memory/memory_plan.hpp"

namespace ingot {

/// Leaves room for what no budget counts: tokenizers, requests, drivers and other programs.
int64_t less_margin(int64_t free_bytes);

/// The memory that the models of one device may take together. Any thread may call it.
class Budget {
 public:
  /// One model's part, which goes back when this is destroyed.
  class Lease {
   public:
    /// Takes no more than is left of `budget`, which must outlive the lease, nor than `request.budget_bytes`
    /// if that is set.
    Lease(Budget& budget, const Plan& plan, MemoryRequest request);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    const MemoryPlan& plan() const { return plan_; }

   private:
    Budget& budget_;
    MemoryPlan plan_;
  };

  /// With `bytes` of 0, or more than the device has free, it is what is free less a margin.
  Budget(const Device& device, int64_t bytes);

  int64_t left_bytes() const;
  /// Whether its size comes from the device, and not from the caller.
  bool is_all_that_is_free() const { return is_all_that_is_free_; }

 private:
  const Device& device_;
  mutable std::mutex mutex_;
  int64_t left_bytes_;
  bool is_all_that_is_free_ = false;
};

}  // namespace ingot
