// What differs between the libraries that train adapters.
#pragma once

#include "base/json_field.hpp"
#include "checkpoint/adapter/adapter.hpp"
#include "checkpoint/tensor_store.hpp"

namespace ingot {

// Each of these throws for an option that is not applied.
void check_peft_config(const JsonField& config);
void check_mlx_config(const JsonField& config);

// These take the tensors of the updates, and leave any others.
std::vector<StoredUpdate> take_peft_updates(const JsonField& config, TensorStore& store);
std::vector<StoredUpdate> take_mlx_updates(const JsonField& config, TensorStore& store);

/// A matrix of floats that has the `rank` along this axis.
WeightPtr take_factor(TensorStore& store, const std::string& name, int axis, int rank);

}  // namespace ingot
