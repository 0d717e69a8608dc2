#include "image/digest.hpp"

#include <openssl/evp.h>

#include <memory>

#include "base/fail.hpp"

namespace ingot {

std::array<uint32_t, 8> digest_of(const Picture& picture) {
  const std::array size{picture.width, picture.height};
  std::array<uint32_t, 8> digest{};
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!hash || EVP_DigestInit_ex(hash.get(), EVP_sha256(), nullptr) != 1 ||
      EVP_DigestUpdate(hash.get(), size.data(), sizeof size) != 1 ||
      EVP_DigestUpdate(hash.get(), picture.pixels.data(), picture.pixels.size()) != 1 ||
      EVP_DigestFinal_ex(hash.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr) != 1) {
    fail(ErrorCode::unsupported, "OpenSSL cannot compute SHA-256");
  }
  return digest;
}

}  // namespace ingot
