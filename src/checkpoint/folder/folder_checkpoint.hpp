#pragma once

#include "checkpoint/checkpoint.hpp"

namespace ingot {

/// As `open_checkpoint`, for Hugging Face's layout.
std::unique_ptr<Checkpoint> open_folder(const std::filesystem::path& path, bool may_be_config);

}  // namespace ingot
