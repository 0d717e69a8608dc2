#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/progress.hpp"

namespace ingot {

/// Where models come from and where they are kept.
struct HubOptions {
  std::filesystem::path cache;  ///< The Hugging Face cache: the folder that holds `models--*`.
  std::string endpoint = "https://huggingface.co";
  std::string token;  ///< Sent to `endpoint`'s origin only.
  bool offline = false;
  std::string http_proxy;  ///< Empty for a direct connection.
  std::string https_proxy;
  std::string no_proxy;             ///< Comma-separated hosts that bypass the proxies.
  std::filesystem::path ca_file;    ///< Empty for the system's certificates.
  std::filesystem::path ca_folder;  ///< Likewise.
  int timeout_seconds = 30;         ///< How long a server may send nothing.

  /// The options that `HF_HOME`, `HF_TOKEN`, `https_proxy` and their kin ask for. The library reads no
  /// variable by itself: pass `std::getenv`.
  static HubOptions from_environment(const std::function<const char*(const char*)>& lookup);
};

struct CachedModel {
  std::string id;
  std::filesystem::path folder;
  int64_t bytes = 0;
};

/// Brings the cache up to date with `id` ("owner/name" or "owner/name@revision") and returns its folder.
std::filesystem::path pull(std::string_view id, const HubOptions& hub, const Monitor& monitor = {});

/// The folder of `model`: itself if it is a folder, else the cached copy of that id, else a new download.
std::filesystem::path locate(std::string_view model, const HubOptions& hub, const Monitor& monitor = {});

/// The models whose weights are whole in the cache, by id.
std::vector<CachedModel> list_cached(const HubOptions& hub);

}  // namespace ingot
