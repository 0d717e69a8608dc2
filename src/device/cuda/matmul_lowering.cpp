#include "device/cuda/matmul_lowering.hpp"

#include <utility>

#include "base/fail.hpp"
#include "device/cuda/row_lowering.hpp"
#include "device/cuda/tower_lowering.hpp"

namespace ingot::cuda {
namespace {

bool all_integers(const std::vector<Projection>& parts) {
  return std::ranges::all_of(parts, [](const Projection& part) { return part.weight->format().affine(); });
}

/// A matmul for each run of parts that have the same codes, so that none is widened for another's sake.
/// But where the results are few, a second launch costs more than that.
void lower_in_runs(GraphWalk& g, const op::Linear& op, const Node& node) {
  constexpr int kMostJoinedRows = 512;
  const bool is_narrow = g.values.width(node.output) <= kMostJoinedRows && all_integers(op.parts);
  const auto [output, stride] = g.values.place_bf16(node.output);
  std::vector<PlacedProjection> run;
  int first = 0;
  int rows = 0;
  for (auto part = op.parts.begin(); part != op.parts.end();) {
    run.push_back({*part, {rows}});
    rows += part->weight->rows();
    const Codes codes = layout_of(part->weight->format()).codes;
    ++part;
    if (part != op.parts.end() &&
        (is_narrow || rows % kPadding != 0 || layout_of(part->weight->format()).codes == codes))
      continue;
    Matmul matmul = begin_matmul(g, node.inputs[0], std::exchange(run, {}), padded(rows));
    matmul.output.bf16 = output + first;
    matmul.skipped = stride - matmul.matrix.rows;
    matmul.matrix.row_scaled &= matmul.skipped == 0;
    add_matmul(g, matmul);
    first += std::exchange(rows, 0);
  }
}

/// A tower's matmuls are large, so their bias goes to whatever passes over the result next.
void leave_bare(GraphWalk& g, Matmul matmul, Value own) {
  const float* bias = std::exchange(matmul.output.bias, nullptr);
  const bool next_adds = g.uses[own] == 1 && g.last_use[own] == static_cast<int>(g.next) &&
                         g.next < g.graph.nodes.size() && TowerLowering::adds_bias(g.graph.nodes[g.next].op);
  const int stride = g.values.stride(own);
  if (g.is_output(own) && bias == nullptr) {
    matmul.output.f32 = g.values.define_f32(own);
  } else {
    matmul.output.bf16 = g.values.take<Bf16>(own, stride);
  }
  add_matmul(g, matmul);
  if (bias != nullptr && !next_adds) {
    return end_pass(g, {{.bf16 = matmul.output.bf16}, stride, {.bias = bias}}, own, false);
  }
  g.values[own].bf16 = matmul.output.bf16;
  g.values[own].bias = bias;
}

/// The next node, if it norms whole rows of `value` and only matmuls read the result.
const Node* norm_for_matmuls(const GraphWalk& g, Value value) {
  const Node* norm = g.row_norm(value);
  return norm != nullptr && g.only_matmuls_read(norm->output) ? norm : nullptr;
}

void fuse_norm(GraphWalk& g, Matmul& matmul, Value result) {
  const Node* norm = norm_for_matmuls(g, result);
  if (norm == nullptr) return;
  ++g.next;
  matmul.output.norm = g.constants.norm(norm_of(*norm));
  matmul.output.bf16 = g.values.define_bf16(norm->output);
  matmul.squares = g.leave_norm(norm->output, matmul.output.norm);
}

/// Takes in the next node, an addition, and the one after it if that is a norm which only a matmul reads.
void fuse_sum(GraphWalk& g, Matmul& matmul, const Node& add, Value own) {
  ++g.next;
  matmul.output.residual.f32 = g.f32(other_input(add, own));
  matmul.output.scale = std::get<op::Add>(add.op).scale;
  matmul.output.f32 = g.values.define_f32(add.output);
  fuse_norm(g, matmul, add.output);
}

}  // namespace

Matmul begin_matmul(GraphWalk& g, Value input, const std::vector<PlacedProjection>& parts, int rows) {
  const Matrix matrix = g.constants.matrix(parts, rows);
  return {.matrix = matrix,
          .input = g.bf16(input),
          .output = {.bias = g.constants.bias(parts, rows)},
          .input_squares = g.values[input].squares,
          .input_norm = g.values[input].norm,
          .updates = g.constants.updates(parts, matrix, g.plan.adapters)};
}

Matmul begin_gated(GraphWalk& g, const op::GatedLinear& op, Value input) {
  const int width = padded(op.up.weight->rows());
  Matmul matmul =
      begin_matmul(g, input, place_gated(op, 0, INT32_MAX, 0), op.gate.weight ? 2 * width : width);
  matmul.gated = true;
  matmul.activation = op.activation;
  return matmul;
}

std::vector<PlacedProjection> place_gated(const op::GatedLinear& op, int first, int period, int stride) {
  if (!op.gate.weight) return {{op.up, {first, false, period, stride}}};
  return {{op.gate, {first, true, period, stride}}, {op.up, {first + 8, true, period, stride}}};
}

Matrix settled(const GraphWalk& g, const Matmul& matmul) {
  Matrix matrix = matmul.matrix;
  if (!g.fixes_splits()) return matrix;
  matrix.fixed_splits = choose_splits(g.program.gpu, matmul);
  matrix.row_scaled = false;
  return matrix;
}

void add_matmul(GraphWalk& g, Matmul matmul) {
  matmul.matrix = settled(g, matmul);
  g.steps.emplace_back(matmul);
}

void lower_op(GraphWalk& g, const op::Linear& op, const Node& node) {
  const Node* add = g.uses[node.output] == 1 ? g.reader<op::Add>(node.output) : nullptr;
  const bool stays_f32 = g.is_output(node.output) || g.reader<op::ChooseBlocks>(node.output) != nullptr ||
                         g.reader<op::WriteStreams>(node.output) != nullptr;
  const bool leaves_norm = !g.in_tower() && g.uses[node.output] == 1 &&
                           norm_for_matmuls(g, node.output) != nullptr && op.parts.size() == 1;
  if (!g.in_tower() && add == nullptr && !leaves_norm && !stays_f32 && op.soft_cap == 0)
    return lower_in_runs(g, op, node);
  std::vector<PlacedProjection> parts;
  int first = 0;
  for (const Projection& part : op.parts) {
    parts.push_back({part, {first}});
    first += part.weight->rows();
  }
  Matmul matmul = begin_matmul(g, node.inputs[0], parts, g.values.stride(node.output));
  matmul.output.soft_cap = op.soft_cap;
  if (g.in_tower() && op.soft_cap == 0) return leave_bare(g, matmul, node.output);
  if (add != nullptr) {
    fuse_sum(g, matmul, *add, node.output);
  } else if (leaves_norm) {
    fuse_norm(g, matmul, node.output);
  } else if (stays_f32) {
    matmul.output.f32 = g.values.define_f32(node.output);
  } else {
    matmul.output.bf16 = g.values.define_bf16(node.output);
  }
  add_matmul(g, matmul);
}

void lower_op(GraphWalk& g, const op::GatedLinear& op, const Node& node) {
  Matmul matmul = begin_gated(g, op, node.inputs[0]);
  matmul.output.bf16 = g.values.define_bf16(node.output);
  add_matmul(g, matmul);
}

void lower_op(GraphWalk& g, const op::HeadLinear& op, const Node& node) {
  const int inputs = op.weight->columns();
  const int outputs = op.weight->rows() / op.heads;
  if (op.passed % 8 != 0 || inputs % 8 != 0 || outputs % 8 != 0) {
    fail(ErrorCode::unsupported,
         "CUDA needs the parts of a latent head to be multiples of 8, not {}, {} and {}", op.passed, inputs,
         outputs);
  }
  const Bf16* input = g.bf16(node.inputs[0]);
  const auto [output, stride] = g.values.place_bf16(node.output, true);
  const auto* attention = g.steps.empty() ? nullptr : std::get_if<Attention>(&g.steps.back());
  const bool may_merge = attention != nullptr && attention->output == input && g.uses[node.inputs[0]] == 1 &&
                         sides_of(attention->cache.channels) == 1 && attention->heads == op.heads &&
                         op.passed == 0;
  g.steps.emplace_back(HeadMatmul{
      g.constants.matrix({{{op.weight}, {0, false, outputs, padded(outputs)}}}, op.heads * padded(outputs)),
      op.heads, op.passed, inputs, outputs, input, g.values.stride(node.inputs[0]), output, stride,
      may_merge});
}

}  // namespace ingot::cuda
