#pragma once

#include <filesystem>

#include "checkpoint/json_object.hpp"
#include "model/model.hpp"

namespace ingot {

/// Adds to `model.weights` any vision tower in `folder`, for a model whose plan has none. Its tensors keep
/// their shapes and values, and get mlx-vlm's names. Refuses a tower that is not all floats.
void keep_stored_tower(const std::filesystem::path& folder, const JsonObject& config, ModelDefinition& model);

}  // namespace ingot
