// How mlx-lm and mlx-vlm store a model. Nothing else under model/ knows how a model is written.
#pragma once

#include "checkpoint/export/export.hpp"
#include "model/model.hpp"

namespace ingot {

/// The weights of the decoder as mlx-lm names and stores them, and then those of the tower. `target` is what
/// `model` was opened with.
WeightSet mlx_weights(const ModelDefinition& model, QuantizeTo target = {});

/// Those weights, the tensors that ingot does not run, and the config with which mlx-lm loads them all.
/// `config` is the one that `model` was opened with. Refuses a tower that no loader could read from the copy.
ExportedModel mlx_layout(const JsonField& config, const ModelDefinition& model, QuantizeTo target);

}  // namespace ingot
