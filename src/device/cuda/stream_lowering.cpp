#include "device/cuda/stream_lowering.hpp"

#include "base/fail.hpp"

namespace ingot::cuda {

StreamShape StreamLowering::shape_of(Value value, int streams) const {
  const int width = values.width(value) / streams;
  if (width % 8 != 0 || width > kWidestStream) {
    fail(ErrorCode::unsupported,
         "CUDA needs residual streams whose width is a multiple of 8 up to {}, not {}", kWidestStream, width);
  }
  return {streams, width};
}

StreamsRead StreamLowering::lower(const op::ReadStreams& op, const Node& node) {
  return {shape_of(node.inputs[1], op.streams), values.operand(node.inputs[0]),
          values.operand(node.inputs[1]), values.define_bf16(node.output)};
}

StreamsWrite StreamLowering::lower(const op::WriteStreams& op, const Node& node) {
  const Value logits = node.inputs[2];
  return {.shape = shape_of(node.output, op.streams),
          .input = values.operand(node.inputs[0]),
          .term = values.operand(node.inputs[1]),
          .logits = values.operand(logits),
          .logit_stride = values.stride(logits),
          .first_logit = values.width(logits) - op.streams,
          .sum = values.define_f32(node.output)};
}

StreamsMatch StreamLowering::lower(const op::MatchStreams& op, const Node& node) {
  return {shape_of(node.output, op.streams), values.operand(node.inputs[0]), values.operand(node.inputs[1]),
          values.operand(node.inputs[2]), values.define_f32(node.output)};
}

StreamsWrite StreamLowering::lower(const op::Norm& op, const Node& node) {
  StreamsWrite step{.shape = shape_of(node.output, op.groups), .input = values.operand(node.inputs[0])};
  add_norm(step, node);
  return step;
}

void StreamLowering::add_norm(StreamsWrite& step, const Node& node) {
  step.norm = constants.norm(std::get<op::Norm>(node.op).norm);
  if (step.norm.width != values.width(node.output))
    fail(ErrorCode::unsupported, "CUDA needs a norm in groups to cover the whole row");
  step.normed = values.define_bf16(node.output);
}

}  // namespace ingot::cuda
