// The ops that occur only in a tower.
#pragma once

#include "device/mlx/program.hpp"

namespace ingot::mlx_device {

/// The most scores that attention among patches holds at once, where it is not fused.
constexpr int64_t kPatchScores = 1 << 25;

Program::Function lower(const op::Patches& op, Weights& weights);
Program::Function lower(const op::Locate& op, Weights& weights);
Program::Function lower(const op::LayerNorm& op, Weights& weights);
Program::Function lower(const op::Clamp& op, Weights& weights);
Program::Function lower(const op::Concat& op, Weights& weights);
Program::Function lower(const op::PatchAttention& op, Weights& weights);
Program::Function lower(const op::Join& op, Weights& weights);
Program::Function lower(const op::Pool& op, Weights& weights);

}  // namespace ingot::mlx_device
