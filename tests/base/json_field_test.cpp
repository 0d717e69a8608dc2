#include "base/json_field.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "support/expect_error.hpp"

namespace ingot {
namespace {

TEST(JsonField, NamesTheFileThePathAndTheValue) {
  const JsonField root = JsonField::parse(R"({"a": {"b": [1, "two"], "c": null}})", "f");
  const ErrorCode code = ErrorCode::bad_checkpoint;
  EXPECT_ERROR(root["a"]["b"].numbers(), code, R"(f: a.b[1] is "two", but it must be a number)");
  EXPECT_ERROR(root["a"]["d"].string(), code, "f: a.d is missing, but it is required");
  EXPECT_ERROR(root["a"].refuse(ErrorCode::unsupported, "c", "no"), ErrorCode::unsupported,
               "a.c is null, but no");
  EXPECT_EQ(root["a"].text("c"), std::nullopt);
}

// Scanning the object for each key would take minutes.
TEST(JsonField, FindsTheLastOfEachKeyInSmallAndLargeObjects) {
  for (const int count : {3, 200'000}) {
    std::string text = R"({"1": -1)";
    for (int i = count - 1; i >= 0; --i) text += fmt::format(R"(, "{0}": {0})", i);
    const JsonField root = JsonField::parse(text + "}", "f");
    const std::vector<std::string> keys = root.keys();
    ASSERT_EQ(keys.size(), count);
    EXPECT_TRUE(std::ranges::is_sorted(keys));
    for (const std::string& key : keys) ASSERT_EQ(root[key].integer(0, count), std::stoi(key));
    EXPECT_EQ(root["1"].integer(0, count), 1);
    EXPECT_FALSE(root.contains("00"));
  }
}

TEST(JsonField, LimitsTheValuesOfACheckpointWithoutCountingKeys) {
  std::string text = R"({"a": [0)";
  for (int values = 3; values < 1 << 21; ++values) text += ",0";
  EXPECT_EQ(JsonField::parse(text + "]}", "f")["a"].size(), (1 << 21) - 2);
  EXPECT_ERROR(JsonField::parse(text + ",0]}", "f"), ErrorCode::bad_checkpoint, "2097152 values");
}

}  // namespace
}  // namespace ingot
