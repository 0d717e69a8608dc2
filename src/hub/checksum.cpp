#include "hub/checksum.hpp"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/fail.hpp"
#include "checkpoint/file.hpp"
#include "hub/model_id.hpp"

namespace ingot {

Checksum::Checksum(const std::string& etag, int64_t bytes) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  const bool git = is_sha1(etag);
  if (!context_ || EVP_DigestInit_ex(context_.get(), git ? EVP_sha1() : EVP_sha256(), nullptr) != 1) {
    fail(ErrorCode::unsupported, "this system's OpenSSL offers no {}", git ? "SHA-1" : "SHA-256");
  }
  const std::string header = fmt::format("blob {}", bytes);
  if (git) EVP_DigestUpdate(context_.get(), header.c_str(), header.size() + 1);
}

void Checksum::add(std::span<const std::byte> bytes) {
  EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
}

std::string Checksum::finish() {
  std::array<uint8_t, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_DigestFinal_ex(context_.get(), digest.data(), &size);
  std::string hex;
  for (const uint8_t byte : std::span(digest).first(size)) hex += fmt::format("{:02x}", byte);
  return hex;
}

bool has_etag(const std::filesystem::path& file, const std::string& etag) {
  constexpr int64_t kPieceBytes = 1 << 20;
  const File source(file, File::Mode::read);
  const int64_t size = source.size();
  Checksum checksum(etag, size);
  std::vector<std::byte> piece;
  for (int64_t offset = 0; offset < size; offset += kPieceBytes) {
    piece.resize(std::min(kPieceBytes, size - offset));
    source.read(offset, piece);
    checksum.add(piece);
  }
  return checksum.finish() == etag;
}

}  // namespace ingot
