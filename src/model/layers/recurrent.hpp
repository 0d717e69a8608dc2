// What the recurrent layers of several families share.
#pragma once

#include "model/layers/decoder.hpp"

namespace ingot {

constexpr int kMaxTaps = 64;

/// Publishers store it as [channels, 1, taps] and mlx-lm as [channels, taps, 1], which are the same bytes.
Convolution bind_causal_convolution(Binder& binder, const std::string& module, int channels, int taps,
                                    bool bias);

/// `shape.key_heads` are its groups. `module` has `in_proj`, `conv1d`, `norm` and the rest.
MambaMixer bind_mamba(const Decoder& decoder, const Site& site, const std::string& module,
                      const DeltaShape& shape, bool convolution_bias, bool bias);

}  // namespace ingot
