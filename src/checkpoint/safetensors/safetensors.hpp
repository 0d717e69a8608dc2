// Safetensors files: an 8-byte length, a JSON header of that length, and the tensors' bytes without gaps.
#pragma once

#include <filesystem>

#include "checkpoint/tensor.hpp"

namespace ingot {

/// Reads one file's header, and checks all of it against the file's size.
Tensors read_safetensors(const std::shared_ptr<const ByteSource>& file);
Tensors read_safetensors(const std::filesystem::path& path);

}  // namespace ingot
