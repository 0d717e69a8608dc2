#include "base/sha256.hpp"

#include <openssl/evp.h>

#include <memory>

#include "base/fail.hpp"

namespace ingot {

Sha256 sha256_of(std::initializer_list<std::span<const std::byte>> parts) {
  Sha256 digest{};
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  bool works = hash && EVP_DigestInit_ex(hash.get(), EVP_sha256(), nullptr) == 1;
  for (const auto part : parts) works = works && EVP_DigestUpdate(hash.get(), part.data(), part.size()) == 1;
  if (!works || EVP_DigestFinal_ex(hash.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr) != 1)
    fail(ErrorCode::unsupported, "OpenSSL cannot compute SHA-256");
  return digest;
}

}  // namespace ingot
