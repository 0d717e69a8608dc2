#pragma once

#include "device/cuda/graph_walk.hpp"

namespace ingot::cuda {

void lower_op(GraphWalk& g, const op::Experts& op, const Node& node);

}  // namespace ingot::cuda
