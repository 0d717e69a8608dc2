#pragma once

#include <filesystem>

#include "model/model.hpp"

namespace ingot {

inline ModelDefinition open_model(const std::filesystem::path& path, const ModelOptions& options = {}) {
  return open_model(*open_checkpoint(path, /*may_be_config=*/options.random_weights), options);
}

}  // namespace ingot
