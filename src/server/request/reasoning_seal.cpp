#include "server/request/reasoning_seal.hpp"

#include "base/encodings.hpp"

namespace ingot::server {
namespace {

constexpr std::string_view seal = "ingot:";

}  // namespace

std::string seal_reasoning(std::string_view text) {
  return encode_base64(std::string(seal).append(text));
}

std::string unseal_reasoning(std::string_view sealed) {
  const std::string text = decode_base64(sealed).value_or("");
  return text.starts_with(seal) ? text.substr(seal.size()) : std::string();
}

}  // namespace ingot::server
