#include "server/models/room.hpp"

#include <gtest/gtest.h>

namespace ingot::server {
namespace {

using Indices = std::vector<size_t>;

TEST(Room, IsKeptForAllIfAllFit) {
  std::vector<Tenant> tenants{{30, true}, {20, true}, {10, false}};
  for (const size_t index : {0, 2, 1}) {
    const Room room = make_room(tenants, index, 100);
    EXPECT_TRUE(room.is_free());
    tenants[index].held_bytes = room.bytes;
  }
  EXPECT_EQ(tenants[0].held_bytes, 50);
  EXPECT_EQ(tenants[1].held_bytes, 40);
  EXPECT_EQ(tenants[2].held_bytes, 10);
}

TEST(Room, ComesFromCachesBeforeAnyModelLeaves) {
  std::vector<Tenant> tenants{{40, true, 100}, {40, true}, {40, true}};
  const Room room = make_room(tenants, 1, 100);
  EXPECT_EQ(room.leaving, Indices{});
  EXPECT_EQ(room.shrinking, Indices{0});
  EXPECT_EQ(room.bytes, 50);
  tenants[0] = {.needed_bytes = 40, .has_cache = true, .comes_back = true};
  EXPECT_EQ(make_room(tenants, 1, 100).bytes, 50);
}

TEST(Room, ComesFromTheLeastRecentlyUsedIdleModelAndThenFromThoseInUse) {
  std::vector<Tenant> tenants{
      {30, true, 33, true, 1}, {30, true, 33, false, 3}, {30, true, 33, false, 2}, {30, true}};
  EXPECT_EQ(make_room(tenants, 3, 100).leaving, Indices{2});
  tenants[3].needed_bytes = 100;
  const Room room = make_room(tenants, 3, 100);
  EXPECT_EQ(room.leaving, (Indices{2, 1, 0}));
  EXPECT_EQ(room.bytes, 100);
}

TEST(Room, IsKeptForSmallModelsWhileLargeOnesTakeTurns) {
  const std::vector<Tenant> tenants{{60, true}, {60, true}, {5, false}};
  EXPECT_EQ(make_room(tenants, 0, 100).bytes, 95);
}

}  // namespace
}  // namespace ingot::server
