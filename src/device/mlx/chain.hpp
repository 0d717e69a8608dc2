#pragma once

#include "device/mlx/backend.hpp"

namespace ingot::mlx_device {

/// Element-wise ops with one result, which must not look at the shapes of their inputs.
using Chain = Arrays (*)(const Arrays& inputs);

/// Runs a chain as one kernel, which MLX compiles on first use for inputs of any shape. On the CPU that takes
/// a C++ compiler: without one, the ops run one by one.
mx::array fused(Chain chain, const Arrays& inputs);

/// `x * factors`, which are f32, in the type of `x`.
mx::array scaled(const mx::array& x, const mx::array& factors);

}  // namespace ingot::mlx_device
