// Qwen4's attention, which sees only the blocks of tokens that an indexer chooses.
#pragma once

#include "model/layers/decoder.hpp"

namespace ingot {

/// `decoder` must outlive the result.
BindMixer indexed_attention(const Decoder& decoder);

}  // namespace ingot
