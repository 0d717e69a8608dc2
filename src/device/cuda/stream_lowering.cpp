#include "device/cuda/stream_lowering.hpp"

#include "base/fail.hpp"

namespace ingot::cuda {
namespace {

StreamShape stream_shape(const GraphWalk& g, Value value, int streams) {
  const int width = g.values.width(value) / streams;
  if (width % 8 != 0 || width > kWidestStream) {
    fail(ErrorCode::unsupported,
         "CUDA needs residual streams whose width is a multiple of 8 up to {}, not {}", kWidestStream, width);
  }
  return {streams, width};
}

/// Makes a step take in a norm in groups of its result.
void add_norm(GraphWalk& g, StreamsWrite& step, const Node& node) {
  step.norm = g.constants.norm(norm_of(node));
  if (step.norm.width != g.values.width(node.output))
    fail(ErrorCode::unsupported, "CUDA needs a norm in groups to cover the whole row");
  step.normed = g.values.define_bf16(node.output);
}

bool is_bare(const Matmul& matmul) {
  return matmul.in_place() && matmul.skipped == 0 && matmul.output.bf16 != nullptr &&
         matmul.output.bias == nullptr && matmul.output.soft_cap == 0 && matmul.updates.table == nullptr;
}

/// If the last steps are the ones that a `StreamsMix` stands for, puts one before them.
void offer_mix(GraphWalk& g, Value owner) {
  if (g.fixes_splits() || g.steps.size() < StreamsMix::kSteps) return;
  const auto first = g.steps.end() - StreamsMix::kSteps;
  const auto* write = std::get_if<StreamsWrite>(&first[0]);
  const auto* down = std::get_if<Matmul>(&first[1]);
  const auto* silu = std::get_if<RowCopy>(&first[2]);
  const auto* up = std::get_if<Matmul>(&first[3]);
  const auto& read = std::get<StreamsRead>(first[4]);
  if (write == nullptr || down == nullptr || silu == nullptr || up == nullptr) return;
  const bool is_chain = down->input == write->normed && silu->input.bf16 == down->output.bf16 &&
                        up->input == silu->output && read.gates.bf16 == up->output.bf16 &&
                        read.input.bf16 == write->normed && write->shape.count == read.shape.count;
  // The two kernels store neither the silu's result nor the gates.
  const std::span nodes = std::span(g.graph.nodes).first(g.next).last(3);
  if (!is_chain || !is_bare(*down) || !is_bare(*up) || silu->activation != Activation::silu ||
      g.uses[nodes[0].output] != 1 || g.uses[nodes[1].output] != 1)
    return;
  StreamsMix mix{*write, down->matrix, down->output.bf16, silu->width, up->matrix, read.output};
  if (!fits(g.program.gpu, mix)) return;
  mix.partials = g.values.take_early<float>(owner, int64_t{read.shape.count} * mix.down.rows);
  g.steps.emplace(first, mix);
}

}  // namespace

void lower_op(GraphWalk& g, const op::ReadStreams& op, const Node& node) {
  g.steps.emplace_back(StreamsRead{stream_shape(g, node.inputs[1], op.streams),
                                   g.values.operand(node.inputs[0]), g.values.operand(node.inputs[1]),
                                   g.values.define_bf16(node.output)});
  offer_mix(g, node.inputs[0]);
}

void lower_op(GraphWalk& g, const op::WriteStreams& op, const Node& node) {
  const Value logits = node.inputs[2];
  StreamsWrite step{.shape = stream_shape(g, node.output, op.streams),
                    .input = g.values.operand(node.inputs[0]),
                    .term = g.values.operand(node.inputs[1]),
                    .logits = g.values.operand(logits),
                    .logit_stride = g.values.stride(logits),
                    .first_logit = g.values.width(logits) - op.streams,
                    .sum = g.values.define_f32(node.output)};
  const Node* norm = g.reader<op::Norm>(node.output);
  if (norm != nullptr && std::get<op::Norm>(norm->op).groups == op.streams)
    add_norm(g, step, g.graph.nodes[g.next++]);
  g.steps.emplace_back(step);
}

void lower_op(GraphWalk& g, const op::MatchStreams& op, const Node& node) {
  g.steps.emplace_back(StreamsMatch{stream_shape(g, node.output, op.streams),
                                    g.values.operand(node.inputs[0]), g.values.operand(node.inputs[1]),
                                    g.values.operand(node.inputs[2]), g.values.define_f32(node.output)});
}

void lower_norm_in_groups(GraphWalk& g, const op::Norm& op, const Node& node) {
  StreamsWrite step{.shape = stream_shape(g, node.output, op.groups),
                    .input = g.values.operand(node.inputs[0])};
  add_norm(g, step, node);
  g.steps.emplace_back(step);
}

}  // namespace ingot::cuda
