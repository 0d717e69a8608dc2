#include "server/responses/store.hpp"

#include <gtest/gtest.h>

#include <new>
#include <random>

#include "support/failing_new.hpp"

namespace ingot::server {
namespace {

constexpr size_t limit_bytes = 100'000;

StoredResponse make_stored(const std::string& credential, const std::string& id, size_t bytes,
                           ItemList earlier = {}) {
  StoredResponse response{
      .caller = {credential, "scope"}, .id = id, .json = "{}", .conversation = std::move(earlier)};
  response.conversation.push_back(std::make_shared<StoredItems>(std::string(bytes, ' ')));
  response.output["item of " + id] = response.conversation.back();
  return response;
}

/// Only an empty store holds this beside one more response.
void expect_all_room_is_free(ResponseStore& store) {
  ASSERT_TRUE(store.add(make_stored("new", "large", limit_bytes - 4000)));
  ASSERT_TRUE(store.add(make_stored("new", "small", 1)));
  EXPECT_NE(store.find("new", "large"), nullptr);
}

TEST(ResponseStore, HoldsNoMoreThanItsLimitWhateverIsSharedOrRemoved) {
  ResponseStore store(limit_bytes);
  std::mt19937 random(1);
  std::vector<std::pair<std::string, std::string>> names;
  std::vector<std::weak_ptr<const StoredItems>> items;
  for (int step = 0; step < 2000; ++step) {
    const auto [credential, id] =
        names.empty() || random() % 4 == 0
            ? std::pair(std::to_string(random() % 5), std::string())
            : names[names.size() - 1 - random() % std::min<size_t>(names.size(), 20)];
    if (random() % 8 == 0) store.remove(credential, id);
    ItemList earlier;
    if (const auto previous = store.find(credential, "item of " + id)) earlier = previous->conversation;
    StoredResponse response =
        make_stored(credential, std::to_string(step), random() % 9000, std::move(earlier));
    names.emplace_back(credential, response.id);
    items.emplace_back(response.conversation.back());
    store.add(std::move(response));
    size_t bytes = 0;
    for (const auto& item : items) bytes += item.expired() ? 0 : item.lock()->json().size();
    ASSERT_LE(bytes, limit_bytes);
  }
  for (const auto& [credential, id] : names) store.remove(credential, id);
  for (const auto& item : items) EXPECT_TRUE(item.expired());
  expect_all_room_is_free(store);
}

TEST(ResponseStore, AFailedAllocationLeavesItAsItWas) {
  for (const std::string credential : {"old", "another credential, too long to lie in its string"}) {
    for (int allowed = 0;; ++allowed) {
      ResponseStore store(limit_bytes);
      store.add(make_stored("old", "first", 60'000));
      StoredResponse second = make_stored(credential, "second", 50'000);
      bool added = false;
      try {
        const FailingNew failing(allowed, /*lasting=*/true);
        added = store.add(std::move(second));
      } catch (const std::bad_alloc&) {
        EXPECT_EQ(store.find(credential, "item of second"), nullptr);
      }
      EXPECT_EQ(store.remove("old", "first"), !added);
      EXPECT_EQ(store.remove(credential, "second"), added);
      expect_all_room_is_free(store);
      if (added) break;
    }
  }
}

}  // namespace
}  // namespace ingot::server
