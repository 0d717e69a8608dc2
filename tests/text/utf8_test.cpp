#include "text/utf8.hpp"

#include <gtest/gtest.h>

namespace ingot {
namespace {

TEST(Utf8, FindsCutOverlongAndSurrogateSequences) {
  EXPECT_EQ(find_invalid_utf8("aé€😀"), std::string_view::npos);
  EXPECT_EQ(find_invalid_utf8("ab\xE2\x82"), 2);
  EXPECT_EQ(find_invalid_utf8("\xC0\xAF"), 0);
  EXPECT_EQ(find_invalid_utf8("a\xED\xA0\x80"), 1);
}

TEST(Utf8, CodePointsRoundTrip) {
  const std::string text = "aé€😀";
  std::string copy;
  for (size_t offset = 0; offset < text.size();) append_utf8(copy, next_code_point(text, offset));
  EXPECT_EQ(copy, text);
}

}  // namespace
}  // namespace ingot
