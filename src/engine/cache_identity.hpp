#pragma once

#include <span>

#include "base/sha256.hpp"
#include "engine/opening.hpp"

namespace ingot {

/// A digest of all but the prompt that decides what a model's caches hold: this build, the device's
/// arithmetic, the files of the model and of the `adapters`, the options and the layout. What decides only
/// how much is cached, or how fast, is left out. It reads samples of the files.
Sha256 cache_identity(const Device& device, const Checkpoint& checkpoint, std::span<const Adapter> adapters,
                      const LoadOptions& options, const Plan& plan, const MemoryPlan& memory);

}  // namespace ingot
