#include "base/json.hpp"

#include <gtest/gtest.h>

#include <optional>

#include "support/failing_new.hpp"

namespace ingot {
namespace {

constexpr std::string_view kDocument =
    R"({"b": [[], {}, [1, [2, {"c": [3]}], "a text that is too long to be inline"], 4], "a": {"d": {"e": null}}})";

template <class Json>
class JsonTree : public testing::Test {};

using Trees = testing::Types<SortedJson, Json>;
TYPED_TEST_SUITE(JsonTree, Trees);

TYPED_TEST(JsonTree, IsFreedWithoutAllocatingHoweverDeep) {
  std::string deep;
  for (int level = 0; level < 50'000; ++level) deep += R"([1, {"a": )";
  deep += kDocument;
  for (int level = 0; level < 50'000; ++level) deep += "}, [2]]";
  std::optional<TypeParam> tree(std::in_place, TypeParam::parse(deep));
  {
    const FailingNew failing(0, /*lasting=*/true);
    tree.reset();
  }
  EXPECT_FALSE(FailingNew::failed());
}

TYPED_TEST(JsonTree, ThrowsWhereverMemoryRunsOutAsItIsParsedAndCopied) {
  int failures = 0;
  for (bool done = false; !done;) {
    const FailingNew failing(failures, /*lasting=*/true);
    try {
      TypeParam tree = TypeParam::parse(kDocument);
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
