#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/tensor.hpp"
#include "hub/cache.hpp"
#include "hub/gguf_files.hpp"
#include "hub/remote.hpp"

namespace ingot {

/// A commit on its way into the cache. Its parts can be read before its weights are fetched, and the revision
/// means it only once it is whole. One thread at a time may use it.
class PendingSnapshot {
 public:
  /// Asks the hub what `id` means today. Refuses a model with neither GGUF files, nor a config and
  /// safetensors.
  PendingSnapshot(const ModelId& id, const HubOptions& hub, const Monitor& monitor);

  const ModelId& id() const { return id_; }
  const std::filesystem::path& folder() const { return folder_; }
  /// Of all the commit's files.
  const std::set<std::string>& names() const { return remote_->names(); }

  /// Nothing if the model is in safetensors.
  const std::optional<GgufFiles>& gguf() const { return gguf_; }
  /// A file of weights. One that the cache lacks stays on the hub.
  std::shared_ptr<const ByteSource> open(const std::string& name);
  /// Puts those of these small files that the model needs into `folder()`.
  void fetch(const std::set<std::string>& wanted);
  /// From the headers of the safetensors alone.
  const Tensors& tensors();

  /// Whether the draft layer has a file of its own, which is fetched with the weights.
  bool has_draft_file() const { return has_draft_file_; }

  /// Of the weights.
  int64_t bytes_to_download();
  /// Throws unless the disk has room for those.
  void check_space();
  /// Downloads all that is left, and returns `folder()`, or the first file of a GGUF model.
  std::filesystem::path finish();

 private:
  void choose_files();
  void choose_gguf();
  std::vector<RemoteFile> missing_small_files(const std::set<std::string>& wanted);
  const std::vector<RemoteFile>& missing_weights();
  void mark_absent_files() const;

  ModelId id_;
  Monitor monitor_;
  RepoCache cache_;
  std::shared_ptr<Remote> remote_;
  std::filesystem::path folder_;
  std::optional<GgufFiles> gguf_;
  std::set<std::string> weights_;
  bool has_draft_file_ = false;
  std::set<std::string> unchecked_;  // small files that `folder_` may yet lack
  std::optional<std::vector<RemoteFile>> missing_weights_;
  std::optional<Tensors> tensors_;
};

}  // namespace ingot
