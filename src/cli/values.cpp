#include "cli/values.hpp"

#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdlib>

namespace ingot::cli {
namespace {

template <class Integer>
bool read_whole(const std::string& text, Integer& value) {
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value);
  return result.ec == std::errc() && result.ptr == end;
}

}  // namespace

int parse_integer(const std::string& text, int least, int most) {
  int value = 0;
  if (read_whole(text, value) && value >= least && value <= most) return value;
  fail(ErrorCode::invalid_argument, "expected a whole number from {} to {}, found '{}'", least, most, text);
}

uint64_t parse_seed(const std::string& text) {
  if (uint64_t seed = 0; read_whole(text, seed)) return seed;
  if (int64_t seed = 0; read_whole(text, seed)) return static_cast<uint64_t>(seed);
  fail(ErrorCode::invalid_argument, "expected a whole number of at most 64 bits, found '{}'", text);
}

float parse_real(const std::string& text) {
  char* end = nullptr;
  const float value = std::strtof(text.c_str(), &end);
  if (text.empty() || *end != '\0' || std::isnan(value))
    fail(ErrorCode::invalid_argument, "expected a number, found '{}'", text);
  return value;
}

int64_t parse_size(const std::string& text) {
  char* end = nullptr;
  double bytes = std::strtod(text.c_str(), &end);
  std::string unit;
  for (; *end != '\0'; ++end) {
    if (*end != ' ') unit += static_cast<char>(std::toupper(static_cast<unsigned char>(*end)));
  }
  if (const size_t power = std::string_view("KMGT").find(unit[0]); power != std::string_view::npos) {
    bytes = std::ldexp(bytes, 10 * static_cast<int>(power + 1));
    unit.erase(0, unit.substr(1) == "IB" ? 2 : 1);
  }
  if ((unit.empty() || unit == "B") && bytes >= 1 && bytes < 0x1p62) return static_cast<int64_t>(bytes);
  fail(ErrorCode::invalid_argument, "expected a size such as 512M or 1.5G, found '{}'", text);
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  if (text.starts_with('\r')) text.remove_prefix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  return line;
}

}  // namespace ingot::cli
