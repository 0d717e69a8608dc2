#include "device/cuda/row_lowering.hpp"

#include <tuple>

#include "base/fail.hpp"
#include "device/cuda/stream_lowering.hpp"

namespace ingot::cuda {
namespace {

/// If the next three nodes are `norm(value) + norm(another value)` and nothing else reads the norms, the
/// last.
const Node* sum_of_norms(const GraphWalk& g, Value value) {
  const Node* norm = g.row_norm(value);
  const Node* add = norm != nullptr ? g.reader<op::Add>(norm->output, 2) : nullptr;
  if (add == nullptr || std::get<op::Add>(add->op).scale != 1) return nullptr;
  const Node& other = g.graph.nodes[g.next + 1];
  const bool matches = g.is_row_norm(other) && other_input(*add, norm->output) == other.output &&
                       g.values.is_defined(other.inputs[0]) && g.uses[norm->output] == 1 &&
                       g.uses[other.output] == 1;
  return matches ? add : nullptr;
}

/// Later norms of the same rows differ from the pass's own only in their weights.
void take_in_later_norms(GraphWalk& g, RowPass& pass, Value value) {
  auto copy = pass.copies.begin();
  for (int index = static_cast<int>(g.next); index <= g.last_use[value] && copy != pass.copies.end();
       ++index) {
    if (index == std::ssize(g.graph.nodes)) return;
    const Node& node = g.graph.nodes[index];
    if (!g.is_row_norm(node) || node.inputs[0] != value || norm_of(node).epsilon != pass.output.norm.epsilon)
      continue;
    *copy++ = {g.constants.norm(norm_of(node)).weight, g.values.define_bf16(node.output)};
  }
}

}  // namespace

void end_pass(GraphWalk& g, RowPass pass, Value value, bool stored) {
  RowOutput& output = pass.output;
  const auto may_vanish = [&] { return stored || g.uses[value] == 1; };
  const auto take_in = [&](const Node& node) {
    ++g.next;
    value = node.output;
    stored = false;
  };
  if (const Node* add = may_vanish() ? sum_of_norms(g, value) : nullptr) {
    const Node& other = g.graph.nodes[g.next + 1];
    pass.normed_sum = {g.constants.norm(norm_of(g.graph.nodes[g.next])), g.values.operand(other.inputs[0]),
                       g.constants.norm(norm_of(other))};
    g.next += 2;
    take_in(*add);
  }
  if (const Node* norm = g.row_norm(value); norm != nullptr && may_vanish() && g.uses[norm->output] == 1 &&
                                            g.reader<op::Add>(norm->output, 1) != nullptr) {
    output.inner_norm = g.constants.norm(norm_of(*norm));
    take_in(*norm);
  }
  if (const Node* add = g.reader<op::Add>(value); add != nullptr && may_vanish()) {
    output.residual = g.values.operand(other_input(*add, value));
    output.scale = std::get<op::Add>(add->op).scale;
    take_in(*add);
  }
  const Node* layer_norm = g.reader<op::LayerNorm>(value);
  const Node* norm = layer_norm != nullptr ? layer_norm : g.row_norm(value);
  if (!stored && (norm == nullptr || g.uses[value] > 1)) output.f32 = g.values.define_f32(value);
  if (norm != nullptr) {
    output.norm = norm == layer_norm ? g.constants.norm(std::get<op::LayerNorm>(norm->op))
                                     : g.constants.norm(norm_of(*norm));
    std::tie(output.bf16, pass.bf16_stride) = g.values.place_bf16(norm->output);
    ++g.next;
    if (norm != layer_norm) take_in_later_norms(g, pass, value);
    // A norm must round alike whether a matmul or this pass begins it, which an op between them can decide.
    if (g.fixes_splits() && norm != layer_norm && g.only_matmuls_read(norm->output))
      pass.squares = g.leave_norm(norm->output, output.norm);
  }
  g.steps.emplace_back(RowStep{pass});
}

void begin_pass(GraphWalk& g, const Node& node) {
  --g.next;
  const Value input = node.inputs[0];
  end_pass(g, {.input = g.values.operand(input), .stride = g.values.stride(input)}, input, true);
}

void lower_op(GraphWalk& g, const op::Norm& op, const Node& node) {
  if (g.values.is_defined(node.output)) return;  // An earlier pass took it in.
  if (op.groups > 1) return lower_norm_in_groups(g, op, node);
  const int width = op.norm.weight->columns();
  if (width == g.values.width(node.output)) return begin_pass(g, node);
  if (width % 8 != 0 || width > 8192) {
    fail(ErrorCode::unsupported, "CUDA norms parts of a row only in multiples of 8 values up to 8192, not {}",
         width);
  }
  g.steps.emplace_back(RowStep{{.input = g.values.operand(node.inputs[0]),
                                .stride = g.values.stride(node.output),
                                .output = {.norm = g.constants.norm(op.norm),
                                           .bf16 = g.values.define_bf16_with_zero_padding(node.output)},
                                .runs = g.values.width(node.output) / width}});
}

}  // namespace ingot::cuda
