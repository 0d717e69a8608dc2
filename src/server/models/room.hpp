// How several models share one memory budget.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace ingot::server {

struct Tenant {
  int64_t needed_bytes = 0;  // To be of use. No more than the budget.
  bool has_cache = false;    // So it gains from more than that.
  int64_t held_bytes = 0;    // 0 unless it is loaded or loading.
  bool is_in_use = false;
  uint64_t last_use = 0;
  bool comes_back = false;  // It leaves, or has left, only to shrink.
};

/// What must happen before a model can load. The numbers index the tenants.
struct Room {
  std::vector<size_t> leaving;
  std::vector<size_t> shrinking;  // They are to load again, with smaller caches.
  int64_t bytes = 0;              // For the newcomer.

  bool is_free() const { return leaving.empty() && shrinking.empty(); }
};

/// A model leaves only if smaller caches would not do: an idle one before one in use, and of those the least
/// recently used.
Room make_room(std::span<const Tenant> tenants, size_t newcomer, int64_t budget_bytes);

}  // namespace ingot::server
