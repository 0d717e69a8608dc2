#include "base/json.hpp"

#include <gtest/gtest.h>

#include <optional>

#include "support/failing_new.hpp"

namespace ingot {
namespace {

constexpr std::string_view kDocument =
    R"({"b": [[], {}, [1, [2, {"c": [3]}], "a text that is too long to be inline"], 4], "a": {"d": {"e": null}}})";

TEST(JsonTree, IsFreedWithoutAllocatingHoweverDeep) {
  std::string deep;
  for (int level = 0; level < 50'000; ++level) deep += R"([1, {"a": )";
  deep += kDocument;
  for (int level = 0; level < 50'000; ++level) deep += "}, [2]]";
  std::optional<Json> tree(std::in_place, Json::parse(deep));
  {
    const FailingNew failing(0, /*lasting=*/true);
    tree.reset();
  }
  EXPECT_FALSE(FailingNew::failed());
}

TEST(JsonTree, ThrowsWhereverMemoryRunsOutAsItIsParsedAndCopied) {
  int failures = 0;
  for (bool done = false; !done;) {
    const FailingNew failing(failures, /*lasting=*/true);
    try {
      Json tree = Json::parse(kDocument);
      tree["a"] = tree["b"];
      done = true;
    } catch (const std::bad_alloc&) {
      ++failures;
    }
  }
  EXPECT_GT(failures, 20);
}

}  // namespace
}  // namespace ingot
