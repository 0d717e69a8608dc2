// Sums and norms, as passes over rows.
#pragma once

#include "device/cuda/graph_walk.hpp"

namespace ingot::cuda {

/// Ends a pass whose rows are `value` so far, and takes in as much as follows of: a sum of two norms, a
/// norm, a sum and a norm. `stored` tells whether the value is in memory already.
void end_pass(GraphWalk& g, RowPass pass, Value value, bool stored);
/// Starts a pass with the node that is being lowered.
void begin_pass(GraphWalk& g, const Node& node);

void lower_op(GraphWalk& g, const op::Norm& op, const Node& node);

}  // namespace ingot::cuda
