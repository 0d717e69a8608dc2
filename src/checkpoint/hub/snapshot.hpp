#pragma once

#include <filesystem>
#include <optional>

#include "checkpoint/hub/model_id.hpp"
#include "ingot/hub.hpp"

namespace ingot {

/// Asks the hub what `id` means today, downloads what the cache lacks of it, and returns its snapshot.
std::filesystem::path update_snapshot(const ModelId& id, const HubOptions& hub, const Monitor& monitor);

/// The snapshot of `id`, if the cache holds its weights. The hub is asked only if another program may have
/// left out one of the small files.
std::optional<std::filesystem::path> cached_snapshot(const ModelId& id, const HubOptions& hub,
                                                     const Monitor& monitor);

}  // namespace ingot
