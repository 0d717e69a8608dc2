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

/// All that the cache holds of models.
struct CacheContents {
  /// One revision that has weights in any format, or one of its GGUF models.
  struct Model {
    std::string id;
    std::filesystem::path folder;
    int64_t bytes = 0;
    std::string format;    ///< That of most weights, such as "bf16"; or that of the files, such as "gguf".
    std::string obstacle;  ///< Why no device can run it. Empty if one with enough memory can.
  };
  /// A model of which no revision has all its weights, as after an interrupted download or a preview.
  struct Partial {
    std::string id;
    int64_t bytes = 0;
  };

  std::vector<Model> models;  ///< By id.
  std::vector<Partial> partial;
  int64_t bytes = 0;  ///< Of both. A file that several of them share counts once.
};

struct Removed {
  std::string id;
  int64_t freed_bytes = 0;
};

// Below, an id is "owner/name" or "owner/name@revision". In its place may stand the address of the model on
// the hub, or the name of a cached model without its owner. "owner/name:Q4_K_M" names one GGUF model of
// several. What stands for the folder of a GGUF model is its file, or the first of its parts.

/// Brings the cache up to date with `id` and returns its folder.
std::filesystem::path pull(std::string_view id, const HubOptions& hub, const Monitor& monitor = {});

/// The folder of `model`: itself if it is a folder, else the cached copy of that id, else a new download.
/// `Engine::open` first checks that the model would run.
std::filesystem::path locate(std::string_view model, const HubOptions& hub, const Monitor& monitor = {});

/// The models whose safetensors or GGUF files are whole in the cache, by id.
std::vector<CachedModel> list_cached(const HubOptions& hub);

/// Slower than `list_cached`, as it reads each model's config and headers.
CacheContents scan_cache(const HubOptions& hub);

/// Removes the revision or quantization that `id` names, or else all of the model. Files that another model
/// or revision uses stay.
Removed remove_cached(std::string_view id, const HubOptions& hub, const Monitor& monitor = {});

}  // namespace ingot
