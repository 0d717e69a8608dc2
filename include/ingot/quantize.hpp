#pragma once

#include <filesystem>

#include "ingot/progress.hpp"

namespace ingot {

struct QuantizeOptions {
  int bits = 4;         ///< 2, 3, 4, 5, 6 or 8.
  int group_size = 64;  ///< 32, 64 or 128.
};

/// Writes an affine-quantized copy of a checkpoint in MLX's format. `target` appears whole or not at all.
/// Audio towers and `mtp.*` tensors are left out.
void quantize(const std::filesystem::path& source, const std::filesystem::path& target,
              const QuantizeOptions& options = {}, const Monitor& monitor = {});

}  // namespace ingot
