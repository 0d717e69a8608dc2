// DeepSeek's attention, in which every head's key and value are projections of one cached latent.
#pragma once

#include "model/layers/decoder.hpp"

namespace ingot {

/// The decoder's `default_head_size` is the number of channels that RoPE turns.
BindMixer latent_attention_layers(const Decoder& decoder);

}  // namespace ingot
