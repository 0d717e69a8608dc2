// The ops on several residual streams.
#pragma once

#include "device/mlx/backend.hpp"
#include "plan/plan.hpp"

namespace ingot::mlx_device {

mx::array on_streams(const op::ReadStreams& op, const Arrays& inputs);
mx::array on_streams(const op::WriteStreams& op, const Arrays& inputs);
mx::array on_streams(const op::MatchStreams& op, const Arrays& inputs);

}  // namespace ingot::mlx_device
