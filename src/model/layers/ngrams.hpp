// Qwen4's tables of hashed n-grams.
#pragma once

#include "model/layers/decoder.hpp"

namespace ingot {

/// Binds them in the layers that `ple_layer_ids` names.
void add_ngram_inputs(const Decoder& decoder, ModelSpec& spec);

}  // namespace ingot
