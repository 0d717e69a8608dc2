// The ops on several residual streams.
#pragma once

#include "device/cuda/graph_walk.hpp"

namespace ingot::cuda {

void lower_op(GraphWalk& g, const op::ReadStreams& op, const Node& node);
void lower_op(GraphWalk& g, const op::WriteStreams& op, const Node& node);
void lower_op(GraphWalk& g, const op::MatchStreams& op, const Node& node);
void lower_norm_in_groups(GraphWalk& g, const op::Norm& op, const Node& node);

}  // namespace ingot::cuda
