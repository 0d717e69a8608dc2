#include "server/base64.hpp"

#include <openssl/evp.h>

namespace ingot::server {
namespace {

constexpr std::string_view seal = "ingot:";

/// Both of OpenSSL's functions return the size of their output, or -1.
std::string convert(int (*function)(unsigned char*, const unsigned char*, int), std::string_view input) {
  std::string output(input.size() / 3 * 4 + 5, '\0');
  const int size =
      function(reinterpret_cast<unsigned char*>(output.data()),
               reinterpret_cast<const unsigned char*>(input.data()), static_cast<int>(input.size()));
  output.resize(size < 0 ? 0 : size);
  return output;
}

}  // namespace

std::string encode_base64(std::string_view bytes) {
  return convert(EVP_EncodeBlock, bytes);
}

std::string seal_reasoning(std::string_view text) {
  return encode_base64(std::string(seal).append(text));
}

std::string unseal_reasoning(std::string_view sealed) {
  std::string text = convert(EVP_DecodeBlock, sealed);
  if (!text.starts_with(seal)) return {};
  text.resize(text.find_last_not_of('\0') + 1);  // Padding is decoded as zeros.
  return text.substr(seal.size());
}

}  // namespace ingot::server
