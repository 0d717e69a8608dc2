#pragma once

#include <string>

#include "checkpoint/formats/quantizer.hpp"
#include "checkpoint/json_object.hpp"
#include "model/kept_tensors.hpp"
#include "model/model.hpp"

namespace ingot {

/// The config.json with which mlx-lm loads `model.weights` and `kept`, from the one that `model` was opened
/// with.
std::string mlx_config(const JsonObject& original, const ModelDefinition& model, QuantizeTo target,
                       const KeptTensors& kept = {});

}  // namespace ingot
