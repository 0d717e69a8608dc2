#include "device/cuda/graph_walk.hpp"

namespace ingot::cuda {

float* GraphWalk::f32(Value value) {
  if (values[value].f32 == nullptr) {
    steps.emplace_back(
        RowStep{{values.operand(value), values.stride(value), {.f32 = values.define_f32(value)}}});
  }
  return values[value].f32;
}

const Bf16* GraphWalk::bf16(Value value) {
  if (values[value].bf16 == nullptr) {
    steps.emplace_back(
        RowStep{{values.operand(value), values.stride(value), {.bf16 = values.define_bf16(value)}}});
  }
  return values[value].bf16;
}

bool GraphWalk::is_row_norm(const Node& node) const {
  return std::holds_alternative<op::Norm>(node.op) && !values.is_defined(node.output) &&
         std::get<op::Norm>(node.op).groups == 1 &&
         norm_of(node).weight->columns() == values.width(node.output);
}

const Node* GraphWalk::row_norm(Value value) const {
  const Node* node = reader<op::Norm>(value);
  return node != nullptr && is_row_norm(*node) ? node : nullptr;
}

bool GraphWalk::only_matmuls_read(Value value) const {
  const auto may_read = [&](const Node& node) {
    if (std::ranges::count(node.inputs, value) == 0) return true;
    // The last norm must round as it does where a draft graph reads it too.
    if (fixes_splits() && is_output(node.output)) return false;
    return std::holds_alternative<op::Linear>(node.op) || std::holds_alternative<op::GatedLinear>(node.op) ||
           (std::holds_alternative<op::Experts>(node.op) && node.inputs[0] == node.inputs[1]);
  };
  return !is_output(value) && std::ranges::all_of(graph.nodes, may_read);
}

float* GraphWalk::leave_norm(Value normed, const Norm& norm) {
  values[normed].norm = norm;
  return values[normed].squares = values.take<float>(normed, values.stride(normed) / kTileRows);
}

}  // namespace ingot::cuda
