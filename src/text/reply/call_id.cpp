#include "text/reply/call_id.hpp"

#include <cstdint>
#include <random>

namespace ingot {
namespace {

constexpr std::string_view kAlphabet = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
constexpr size_t kShortLength = 9;

std::string spell(uint64_t bits) {
  std::string id;
  for (; id.size() < kShortLength; bits /= kAlphabet.size()) id += kAlphabet[bits % kAlphabet.size()];
  return id;
}

}  // namespace

std::string make_call_id(CallSyntax syntax) {
  thread_local std::random_device device;
  const auto draw = [] { return spell(uint64_t{device()} << 32 | device()); };
  const bool is_short = syntax == CallSyntax::mistral || syntax == CallSyntax::mistral_args;
  return is_short ? draw() : "call_" + draw() + draw();
}

std::string shorten_call_id(std::string_view id) {
  if (id.size() == kShortLength && id.find_first_not_of(kAlphabet) == std::string_view::npos)
    return std::string(id);
  uint64_t hash = 0xCBF29CE484222325;  // FNV-1a, which is the same on every platform
  for (const uint8_t byte : id) hash = (hash ^ byte) * 0x100000001B3;
  return spell(hash);
}

}  // namespace ingot
