#include "base/encodings.hpp"

#include <curl/curl.h>
#include <openssl/evp.h>

#include <climits>
#include <memory>
#include <new>

#include "base/fail.hpp"

namespace ingot {
namespace {

using CurlText = std::unique_ptr<char, void (*)(void*)>;

/// Both libraries count in ints, and an encoding is up to three times as long as its input.
int checked_length(size_t bytes) {
  constexpr size_t most = INT_MAX / 4;
  if (bytes > most)
    fail(ErrorCode::invalid_argument, "an encoded text passes the limit of {}", format_bytes(most));
  return static_cast<int>(bytes);
}

/// `room` must hold what the function writes.
std::string convert_base64(decltype(EVP_EncodeBlock)* function, std::string_view input, size_t room) {
  std::string output(room, '\0');
  function(reinterpret_cast<unsigned char*>(output.data()),
           reinterpret_cast<const unsigned char*>(input.data()), checked_length(input.size()));
  return output;
}

/// What OpenSSL takes: the digits alone, in the standard alphabet. Returns the place of a byte that does not
/// belong, or `npos`.
size_t gather_digits(std::string_view text, std::string& digits) {
  text = text.substr(0, text.find_last_not_of("= \t\r\n") + 1);
  digits.reserve(text.size() + 3);
  for (size_t i = 0; i < text.size(); ++i) {
    const char byte = text[i];
    const bool is_letter = (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z';
    if (is_letter || (byte >= '0' && byte <= '9') || byte == '+' || byte == '/') {
      digits += byte;
    } else if (byte == '-' || byte == '_') {
      digits += byte == '-' ? '+' : '/';
    } else if (byte != ' ' && byte != '\t' && byte != '\r' && byte != '\n') {
      return i;
    }
  }
  return std::string_view::npos;
}

std::string decode_digits(std::string digits) {
  const size_t size = digits.size() * 3 / 4;
  digits.resize((digits.size() + 3) / 4 * 4, 'A');
  std::string bytes = convert_base64(EVP_DecodeBlock, digits, digits.size() / 4 * 3);
  bytes.resize(size);
  return bytes;
}

bool equals_ignoring_case(std::string_view a, std::string_view b) {
  return lower_case(std::string(a)) == lower_case(std::string(b));
}

}  // namespace

std::string encode_base64(std::string_view bytes) {
  std::string text = convert_base64(EVP_EncodeBlock, bytes, (bytes.size() + 2) / 3 * 4 + 1);
  text.pop_back();  // its null byte
  return text;
}

std::optional<std::string> decode_base64(std::string_view text) {
  std::string digits;
  if (gather_digits(text, digits) != std::string_view::npos) return std::nullopt;
  return decode_digits(std::move(digits));
}

std::string lower_case(std::string text) {
  for (char& c : text) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return text;
}

bool has_scheme(std::string_view url, std::string_view scheme) {
  return equals_ignoring_case(url.substr(0, scheme.size()), scheme);
}

std::string decode_data_uri(std::string_view uri) {
  constexpr std::string_view encoding = ";base64";
  const size_t comma = uri.find(',');
  if (!has_scheme(uri, "data:") || comma == std::string_view::npos || comma < encoding.size() ||
      !equals_ignoring_case(uri.substr(comma - encoding.size(), encoding.size()), encoding)) {
    fail(ErrorCode::invalid_argument, "expected a data URI such as data:image/png;base64,...");
  }
  std::string digits;
  if (const size_t at = gather_digits(uri.substr(comma + 1), digits); at != std::string_view::npos)
    fail(ErrorCode::invalid_argument, "the data URI is not valid base64 at byte {}", comma + 1 + at);
  return decode_digits(std::move(digits));
}

// libcurl takes a length of 0 to mean "up to the null byte", so it gets a copy that has one.

std::string percent_encode(std::string_view text) {
  const std::string input(text);
  const CurlText encoded(curl_easy_escape(nullptr, input.c_str(), checked_length(input.size())), curl_free);
  if (!encoded) throw std::bad_alloc();
  return encoded.get();
}

std::string percent_decode(std::string_view text) {
  const std::string input(text);
  int size = 0;
  const CurlText decoded(curl_easy_unescape(nullptr, input.c_str(), checked_length(input.size()), &size),
                         curl_free);
  if (!decoded) throw std::bad_alloc();
  return {decoded.get(), static_cast<size_t>(size)};
}

std::string printable(std::string_view text) {
  constexpr size_t max_printed_bytes = 200;
  std::string result;
  for (const char c : text.substr(0, max_printed_bytes)) {
    const auto byte = static_cast<uint8_t>(c);
    result += byte >= 0x20 && byte < 0x7f ? std::string(1, c) : fmt::format("\\x{:02x}", byte);
  }
  return text.size() > max_printed_bytes ? result + "..." : result;
}

}  // namespace ingot
