#include "text/data_uri.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/fail.hpp"

namespace ingot {
namespace {

constexpr auto kDigits = [] {
  constexpr std::string_view alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::array<int8_t, 256> digits{};
  digits.fill(-1);
  for (size_t i = 0; i < alphabet.size(); ++i) digits[alphabet[i]] = static_cast<int8_t>(i);
  digits['-'] = digits['+'];
  digits['_'] = digits['/'];
  return digits;
}();

bool equals_lower_case(std::string_view text, std::string_view lower) {
  return std::equal(text.begin(), text.end(), lower.begin(), lower.end(),
                    [](uint8_t a, char b) { return std::tolower(a) == b; });
}

}  // namespace

std::string decode_data_uri(std::string_view uri) {
  constexpr std::string_view scheme = "data:";
  constexpr std::string_view encoding = ";base64";
  constexpr std::string_view spaces = " \t\r\n";
  const size_t comma = uri.find(',');
  if (!equals_lower_case(uri.substr(0, scheme.size()), scheme) || comma == std::string_view::npos ||
      comma < encoding.size() ||
      !equals_lower_case(uri.substr(comma - encoding.size(), encoding.size()), encoding)) {
    fail(ErrorCode::invalid_argument, "expected a data URI such as data:image/png;base64,...");
  }
  const size_t end = uri.find_last_not_of("= \t\r\n") + 1;
  std::string bytes;
  bytes.reserve((end - comma) / 4 * 3 + 2);
  uint32_t bits = 0;
  int count = 0;
  for (size_t i = comma + 1; i < end; ++i) {
    const int8_t digit = kDigits[static_cast<uint8_t>(uri[i])];
    if (digit < 0) {
      if (spaces.find(uri[i]) != std::string_view::npos) continue;
      fail(ErrorCode::invalid_argument, "the data URI is not valid base64 at byte {}", i);
    }
    bits = bits << 6 | static_cast<uint8_t>(digit);
    count += 6;
    if (count >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  return bytes;
}

}  // namespace ingot
