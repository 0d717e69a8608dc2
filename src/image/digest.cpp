#include "image/digest.hpp"

#include <openssl/evp.h>

#include <memory>
#include <span>

#include "base/fail.hpp"

namespace ingot {
namespace {

std::array<uint32_t, 8> sha256(std::span<const std::byte> head, std::span<const std::byte> body) {
  std::array<uint32_t, 8> digest{};
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!hash || EVP_DigestInit_ex(hash.get(), EVP_sha256(), nullptr) != 1 ||
      EVP_DigestUpdate(hash.get(), head.data(), head.size()) != 1 ||
      EVP_DigestUpdate(hash.get(), body.data(), body.size()) != 1 ||
      EVP_DigestFinal_ex(hash.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr) != 1) {
    fail(ErrorCode::unsupported, "OpenSSL cannot compute SHA-256");
  }
  return digest;
}

}  // namespace

std::array<uint32_t, 8> digest_of(const Picture& picture) {
  const std::array size{picture.width, picture.height};
  return sha256(std::as_bytes(std::span(size)), std::as_bytes(std::span(picture.pixels)));
}

std::array<uint32_t, 8> digest_of(std::string_view bytes) {
  return sha256({}, std::as_bytes(std::span(bytes)));
}

}  // namespace ingot
