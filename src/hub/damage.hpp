// Checks files against their etags, and tells a cached one that a crash or a full disk has damaged from one
// that its user has edited.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "hub/remote.hpp"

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

/// Whether a file ends as one with the extension `kind` does: JSON with its bracket, safetensors where
/// their header says, and other text with anything but a zero. It reads only the start and the end.
bool ends_properly(const std::filesystem::path& file, const std::filesystem::path& kind);

/// Whether a file of a snapshot neither ends properly nor is as it was downloaded. It needs no network.
bool looks_cut(const std::filesystem::path& file);

/// The small file `name` as the hub has it, if `folder` lacks it or has only its start, or has JSON that does
/// not parse. Any other difference is the user's edit, which stays. `monitor` is told of both.
std::optional<RemoteFile> needs_download(Remote& remote, const std::filesystem::path& folder,
                                         const std::string& name, const Monitor& monitor);

}  // namespace ingot
