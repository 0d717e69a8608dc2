#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>

#include "checkpoint/checkpoint.hpp"
#include "hub/model_id.hpp"
#include "ingot/hub.hpp"

namespace ingot {

class PendingSnapshot;

/// Where a model that a user has named is to be had: in a folder, in the cache, or as yet only on the hub.
class ModelSource {
 public:
  /// A path that exists wins over any other reading of `model`. `monitor` gets all later work too.
  ModelSource(std::string_view model, const HubOptions& hub, const Monitor& monitor);

  /// Nothing for a path.
  const std::optional<ModelId>& id() const { return id_; }
  /// Null if the model is here in full.
  PendingSnapshot* pending() const { return pending_.get(); }

  bool is_gguf() const;

  /// Fetches no weights. If some are pending, the result can only be described, and by one thread at a time.
  std::unique_ptr<Checkpoint> open() const;
  /// Downloads whatever is pending, and returns the model's folder.
  std::filesystem::path fetch() const;

 private:
  std::optional<ModelId> id_;
  std::filesystem::path folder_;
  std::shared_ptr<PendingSnapshot> pending_;
};

}  // namespace ingot
