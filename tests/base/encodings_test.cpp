#include "base/encodings.hpp"

#include <gtest/gtest.h>

namespace ingot {
namespace {

using namespace std::string_literals;

TEST(Base64, KeepsEveryLengthAndTrailingZeros) {
  for (const auto& [bytes, text] : {std::pair(""s, ""s),
                                    {"f", "Zg=="},
                                    {"fo", "Zm8="},
                                    {"foo", "Zm9v"},
                                    {"foob", "Zm9vYg=="},
                                    {"a\0\0\0"s, "YQAAAA=="},
                                    {"\xFB\xFF", "+/8="}}) {
    EXPECT_EQ(encode_base64(bytes), text);
    EXPECT_EQ(decode_base64(text), bytes);
    EXPECT_EQ(decode_base64(text.substr(0, text.find('='))), bytes);
  }
}

TEST(Base64, RefusesEveryOtherByte) {
  const std::string allowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_ \t\r\n";
  for (int code = 0; code < 256; ++code) {
    const auto byte = static_cast<char>(code);
    EXPECT_EQ(decode_base64("Zm"s + byte + "v").has_value(), allowed.find(byte) != std::string::npos) << code;
  }
}

TEST(PercentEncoding, EscapesAllButUnreservedBytes) {
  const std::string text = "a-._~ /%+\0é"s;
  EXPECT_EQ(percent_encode(text), "a-._~%20%2F%25%2B%00%C3%A9");
  EXPECT_EQ(percent_decode(percent_encode(text)), text);
  EXPECT_EQ(percent_decode("%2f+%zz%4"), "/+%zz%4");
}

TEST(PercentEncoding, ReadsNothingPastItsView) {
  const std::string_view text = "%41%42";
  EXPECT_EQ(percent_decode(text.substr(0, 5)), "A%4");
  EXPECT_EQ(percent_decode(text.substr(0, 0)), "");
  EXPECT_EQ(percent_encode(text.substr(0, 0)), "");
}

}  // namespace
}  // namespace ingot
