// BERT, and RoBERTa and XLM-RoBERTa, which differ from it only in their positions and their tensors' names.
#pragma once

#include "model/model.hpp"

namespace ingot {

inline constexpr const char* kEncoderFamilies = "bert, roberta, xlm-roberta";

bool is_encoder(const JsonField& config);
/// As `open_model`. The result has an `encoder` and no `spec`. Its head gives a token's last hidden state, or
/// in a cross-encoder the score.
ModelDefinition open_encoder(const Checkpoint& checkpoint, const ModelOptions& options);

}  // namespace ingot
