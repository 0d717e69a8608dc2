// The families that embed or rerank.
#pragma once

#include "model/model.hpp"

namespace ingot {

inline constexpr const char* kEncoderFamilies = "bert, roberta, xlm-roberta";

bool is_encoder(const Checkpoint& checkpoint);
/// As `open_model`. The result has an `encoder`, and no `spec`.
ModelDefinition open_encoder(const Checkpoint& checkpoint, const ModelOptions& options);

// These two leave in `source` only the tensors that have no place in the model.

/// BERT, and RoBERTa and XLM-RoBERTa, which differ from it only in their positions and their tensors' names.
ModelDefinition open_bert(const Checkpoint& checkpoint, WeightSource& source, QuantizeTo target);
/// Qwen3's decoder without its head, or with one that gives only a score.
ModelDefinition open_qwen3_encoder(const Checkpoint& checkpoint, WeightSource& source, QuantizeTo target);

}  // namespace ingot
