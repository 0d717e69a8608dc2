// The recurrence of `op::GatedDelta` as matrix products, all in f32.
#pragma once

#include "device/mlx/backend.hpp"

namespace ingot::mlx_device {

/// Each is [sequences, value_heads, tokens, width].
struct DeltaInputs {
  mx::array queries;
  mx::array keys;
  mx::array values;
  mx::array rates;       // sigmoid(b); width 1
  mx::array log_decays;  // at most 0; width 1
};

/// Returns S^T q for each token, shaped as the values, and advances `state`, [sequences, value_heads,
/// key_size, value_size].
mx::array run_delta_rule(const DeltaInputs& inputs, mx::array& state);

}  // namespace ingot::mlx_device
