#pragma once

#include <optional>
#include <string_view>

#include "engine/opening.hpp"
#include "hub/model_source.hpp"

namespace ingot {

/// A model and any draft as their user has named them, either of which may still be on the hub.
struct Sources {
  Sources(std::string_view name, const HubOptions& hub, const LoadOptions& options, const Monitor& monitor);

  Checkpoints open() const;
  /// If there are weights to download, throws whatever their load would throw before it reads them.
  void check_before_download(const Machine& machine, const LoadOptions& options) const;
  /// Adds their size, and an obstacle if the disk has no room for them.
  void describe_download(Inspection& inspection) const;

  ModelSource model;
  std::optional<ModelSource> draft;
};

}  // namespace ingot
