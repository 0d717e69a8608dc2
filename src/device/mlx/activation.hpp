#pragma once

#include "device/mlx/backend.hpp"
#include "plan/plan.hpp"

namespace ingot::mlx_device {

/// `activation(gate) * x` in one kernel, computed in f32 and returned in the gate's type. `x` has the gate's
/// shape, or is one number.
mx::array gated(Activation activation, const mx::array& gate, const mx::array& x, float limit = 0);

}  // namespace ingot::mlx_device
