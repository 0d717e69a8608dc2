#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

struct evp_md_ctx_st;  // NOLINT(readability-identifier-naming): OpenSSL's

namespace ingot {

/// Hashes bytes the way a file's etag was made.
class Checksum {
 public:
  /// For a file of `bytes` with this `etag`.
  Checksum(const std::string& etag, int64_t bytes);

  void add(std::span<const std::byte> bytes);
  std::string finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

/// Reads all of `file`.
bool has_etag(const std::filesystem::path& file, const std::string& etag);

}  // namespace ingot
