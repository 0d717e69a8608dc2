#pragma once

#include <filesystem>
#include <optional>

#include "checkpoint/export/companions.hpp"
#include "hub/model_id.hpp"
#include "ingot/hub.hpp"

namespace ingot {

// For a GGUF model, the first two give its first file in place of the snapshot.

/// Asks the hub what `id` means today, downloads what the cache lacks of it, and returns its snapshot.
std::filesystem::path update_snapshot(const ModelId& id, const HubOptions& hub, const Monitor& monitor);

/// The snapshot of `id`, if the cache holds its weights. The hub is asked only if another program may have
/// left out one of the small files, or a file is cut short.
std::optional<std::filesystem::path> cached_snapshot(const ModelId& id, const HubOptions& hub,
                                                     const Monitor& monitor);

/// Adds to `snapshot` what a copy of the model should have and running it does not need, such as the licence.
/// Returns what else the hub has. If the hub cannot be asked, `monitor` is told.
Omissions fetch_companions(const ModelId& id, const std::filesystem::path& snapshot, const HubOptions& hub,
                           const Monitor& monitor);

}  // namespace ingot
