#pragma once

#include <optional>

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/gguf/tower.hpp"

namespace ingot::gguf {

/// `path` if it is a GGUF file, or the model in it if it is a folder whose weights are GGUF. Throws if such a
/// folder holds several models.
std::optional<std::filesystem::path> find_model(const std::filesystem::path& path);

/// `file` is a whole model, or the first part of one. Reads nothing yet.
std::unique_ptr<Checkpoint> open_file(const std::filesystem::path& file);

/// The same for files that need not be on a disk.
std::unique_ptr<Checkpoint> open_files(Files files);

}  // namespace ingot::gguf
