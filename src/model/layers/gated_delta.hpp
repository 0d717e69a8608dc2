// The gated delta layers of Qwen's hybrid models.
#pragma once

#include "model/layers/decoder.hpp"

namespace ingot {

/// How a checkpoint stores the input projections: each by itself, or by key head as Qwen3-Next does.
enum class DeltaInputs : uint8_t { separate, grouped };

/// No key says whether norms are stored with their 1 added. But mlx-lm adds it exactly where it turns the
/// convolutions.
bool has_ones_added(const JsonField& config, const Binder& binder);

DeltaMixer bind_delta(const Decoder& decoder, const Site& site, DeltaInputs inputs);

/// Whether each layer is one. `attention` has other names that `layer_types` may have for the rest.
std::vector<bool> delta_layers(const Decoder& decoder, const std::vector<std::string>& attention = {});

}  // namespace ingot
