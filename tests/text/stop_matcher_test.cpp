#include "text/reply/stop_matcher.hpp"

#include <gtest/gtest.h>

#include "support/expect_error.hpp"

namespace ingot {
namespace {

using Stops = std::vector<std::string>;

void expect_however_divided(const Stops& stops, std::string_view text, std::string_view kept) {
  for (size_t first = 0; first <= text.size(); ++first) {
    for (size_t second = first; second <= text.size(); ++second) {
      StopMatcher matcher(stops);
      std::string sent = matcher.push(text.substr(0, first));
      sent += matcher.push(text.substr(first, second - first));
      sent += matcher.push(text.substr(second));
      sent += matcher.flush();
      EXPECT_EQ(sent, kept) << text << " cut at " << first << " and " << second;
      EXPECT_EQ(matcher.stopped(), kept != text);
    }
  }
}

TEST(StopMatcher, GivesTheSameTextHoweverItIsDivided) {
  expect_however_divided({}, "one two", "one two");
  expect_however_divided({"END"}, "the ENEND of it", "the EN");
  expect_however_divided({"END"}, "the EN EN", "the EN EN");
  expect_however_divided({"aabaac"}, "aabaabaacx", "aab");
  expect_however_divided({"two", "one"}, "one two", "");
  expect_however_divided({"c", "abc"}, "xabcd", "x");
  expect_however_divided({"abcd", "bc"}, "abcd", "a");
}

TEST(StopMatcher, HoldsBackOnlyWhatMayStillMatch) {
  StopMatcher matcher(Stops{"é!"});
  EXPECT_EQ(matcher.push("è"), "è");
  EXPECT_EQ(matcher.push("café"), "caf");
  EXPECT_EQ(matcher.push("s"), "és");
}

TEST(StopMatcher, PassesOverMatchesUntilItMayStop) {
  StopMatcher matcher(Stops{"aa"});
  std::string sent = matcher.push("aa-aa", false);
  EXPECT_FALSE(matcher.stopped());
  sent += matcher.push("a");
  EXPECT_TRUE(matcher.stopped());
  EXPECT_EQ(sent, "aa-a");
}

TEST(StopMatcher, RefusesEmptyAndBrokenStrings) {
  EXPECT_ERROR(StopMatcher(Stops{""}), ErrorCode::invalid_argument, "empty");
  EXPECT_ERROR(StopMatcher(Stops{"\xA9"}), ErrorCode::invalid_argument, "UTF-8");
}

}  // namespace
}  // namespace ingot
