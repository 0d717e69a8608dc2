#pragma once

#include <filesystem>
#include <string_view>

#include "ingot/hub.hpp"
#include "ingot/progress.hpp"

namespace ingot {

struct QuantizeOptions {
  int bits = 4;         ///< 2, 3, 4, 5, 6 or 8.
  int group_size = 64;  ///< 32, 64 or 128.
};

/// Writes an affine-quantized copy of a checkpoint in MLX's format. `target` appears whole or not at all.
/// It keeps the tensors that ingot does not run, the model card, the licences and other terms. A link is
/// followed only inside `source` or its hub cache. Whatever is left out is named in a notice.
void quantize(const std::filesystem::path& source, const std::filesystem::path& target,
              const QuantizeOptions& options = {}, const Monitor& monitor = {});

/// The same for a folder or a hub id, as `locate` takes them. For an id it also downloads the terms, which
/// `locate` and `pull` leave on the hub.
void quantize(std::string_view model, const HubOptions& hub, const std::filesystem::path& target,
              const QuantizeOptions& options = {}, const Monitor& monitor = {});

}  // namespace ingot
