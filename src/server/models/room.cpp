#include "server/models/room.hpp"

#include <algorithm>
#include <tuple>

namespace ingot::server {
namespace {

/// What each cache of `together` gets beyond its model's needs.
int64_t extra_for_each(std::span<const Tenant> tenants, const std::vector<size_t>& together,
                       int64_t budget_bytes) {
  int64_t caches = 0;
  for (const size_t index : together) {
    budget_bytes -= tenants[index].needed_bytes;
    caches += tenants[index].has_cache ? 1 : 0;
  }
  // Shrinking takes a load, so room is kept for the absent: for all if they fit, or else for the small.
  int64_t all_bytes = 0;
  int64_t all_caches = caches;
  int64_t small_bytes = 0;
  for (size_t index = 0; index < tenants.size(); ++index) {
    if (std::ranges::count(together, index) > 0) continue;
    all_bytes += tenants[index].needed_bytes;
    all_caches += tenants[index].has_cache ? 1 : 0;
    if (!tenants[index].has_cache) small_bytes += tenants[index].needed_bytes;
  }
  if (all_bytes <= budget_bytes) return (budget_bytes - all_bytes) / std::max<int64_t>(all_caches, 1);
  return (budget_bytes - std::min(small_bytes, budget_bytes / 2)) / std::max<int64_t>(caches, 1);
}

}  // namespace

Room make_room(std::span<const Tenant> tenants, size_t newcomer, int64_t budget_bytes) {
  std::vector<size_t> staying;  // The first is the first to go.
  int64_t needed_bytes = tenants[newcomer].needed_bytes;
  int64_t free_bytes = budget_bytes;
  for (size_t index = 0; index < tenants.size(); ++index) {
    if (tenants[index].held_bytes == 0) continue;
    staying.push_back(index);
    needed_bytes += std::min(tenants[index].needed_bytes, tenants[index].held_bytes);
    free_bytes -= tenants[index].held_bytes;
  }
  std::ranges::sort(staying, {},
                    [&](size_t i) { return std::tuple(tenants[i].is_in_use, tenants[i].last_use); });

  Room room;
  for (; needed_bytes > budget_bytes && !staying.empty(); staying.erase(staying.begin())) {
    const Tenant& tenant = tenants[room.leaving.emplace_back(staying.front())];
    needed_bytes -= std::min(tenant.needed_bytes, tenant.held_bytes);
    free_bytes += tenant.held_bytes;
  }
  std::vector<size_t> together = staying;
  together.push_back(newcomer);
  int64_t kept_bytes = 0;
  for (size_t index = 0; index < tenants.size(); ++index) {
    const Tenant& tenant = tenants[index];
    if (!tenant.comes_back || tenant.held_bytes > 0 || index == newcomer ||
        needed_bytes + kept_bytes + tenant.needed_bytes > budget_bytes)
      continue;
    together.push_back(index);
    kept_bytes += tenant.needed_bytes;
  }
  free_bytes -= kept_bytes;
  const int64_t extra = std::max<int64_t>(extra_for_each(tenants, together, budget_bytes), 0);
  const auto share_of = [&](size_t i) {
    return tenants[i].needed_bytes + (tenants[i].has_cache ? extra : 0);
  };
  for (const size_t index : staying) {
    const int64_t excess = tenants[index].held_bytes - share_of(index);
    if (free_bytes >= tenants[newcomer].needed_bytes || excess <= 0) continue;
    room.shrinking.push_back(index);
    free_bytes += excess;
  }
  room.bytes = std::min(free_bytes, share_of(newcomer));
  return room;
}

}  // namespace ingot::server
