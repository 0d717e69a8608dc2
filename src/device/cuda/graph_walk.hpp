#pragma once

#include <algorithm>

#include "device/cuda/constants.hpp"
#include "device/cuda/value_buffers.hpp"

namespace ingot::cuda {

/// A graph while its nodes become steps, one after another. A step may take in the nodes that follow its own.
/// Sums stay in f32, and what a matmul or a mixer reads is bf16.
struct GraphWalk {
  const Plan& plan;
  const Graph& graph;
  Program& program;
  Constants& constants;
  ValueBuffers values;
  std::vector<int> last_use = last_uses(graph);
  std::vector<int> uses = use_counts(graph);
  std::vector<Step> steps;
  size_t next = 0;  // the first node not yet lowered

  // These add a step that converts the value, if it lacks that form.
  float* f32(Value value);
  const Bf16* bf16(Value value);

  bool is_output(Value value) const { return last_use[value] == std::ssize(graph.nodes); }
  bool in_tower() const { return plan.tower && &graph == &plan.tower->graph; }
  /// A picture is a batch of its own.
  bool fixes_splits() const { return program.deterministic && !in_tower(); }

  /// The node `ahead` places after those already lowered, if it is an `Op` that reads `value`.
  template <class Op>
  const Node* reader(Value value, size_t ahead = 0) const {
    if (next + ahead >= graph.nodes.size()) return nullptr;
    const Node& node = graph.nodes[next + ahead];
    const bool reads = std::find(node.inputs.begin(), node.inputs.end(), value) != node.inputs.end();
    return reads && std::holds_alternative<Op>(node.op) ? &node : nullptr;
  }

  /// Whether the node norms whole rows, and no earlier pass has taken it in.
  bool is_row_norm(const Node& node) const;
  /// The next node, if it norms whole rows of `value`.
  const Node* row_norm(Value value) const;
  bool only_matmuls_read(Value value) const;
  /// Lets the readers of a norm finish it, and returns where they find its squares.
  float* leave_norm(Value normed, const Norm& norm);
};

inline const RmsNorm& norm_of(const Node& node) {
  return std::get<op::Norm>(node.op).norm;
}

inline Value other_input(const Node& add, Value own) {
  return add.inputs[add.inputs[0] == own ? 1 : 0];
}

}  // namespace ingot::cuda
