#pragma once

#include "device/cuda/graph_walk.hpp"

namespace ingot::cuda {

/// All but its output.
Matmul begin_matmul(GraphWalk& g, Value input, const std::vector<PlacedProjection>& parts, int rows);
/// Likewise.
Matmul begin_gated(GraphWalk& g, const op::GatedLinear& op, Value input);
/// The rest is as in `RowPlacement`.
std::vector<PlacedProjection> place_gated(const op::GatedLinear& op, int first, int period, int stride);
/// Its matrix, with fixed splits if the program needs them.
Matrix settled(const GraphWalk& g, const Matmul& matmul);
void add_matmul(GraphWalk& g, Matmul matmul);

void lower_op(GraphWalk& g, const op::Linear& op, const Node& node);
void lower_op(GraphWalk& g, const op::GatedLinear& op, const Node& node);
void lower_op(GraphWalk& g, const op::HeadLinear& op, const Node& node);

}  // namespace ingot::cuda
