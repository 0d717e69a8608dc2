#pragma once

#include <filesystem>

#include "hub/model_name.hpp"

namespace ingot {

/// Removes the revision that `name` has, or else all of its model. It follows no link but into the cache's
/// shared store, and leaves whatever another model or revision uses.
Removed remove_from_cache(const std::filesystem::path& cache, const ModelName& name, const Monitor& monitor);

}  // namespace ingot
