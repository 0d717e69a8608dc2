#include "device/cuda/tower_lowering.hpp"

#include <numbers>

#include "base/fail.hpp"

namespace ingot::cuda {

bool TowerLowering::adds_bias(const Op& op) {
  return std::holds_alternative<op::Activate>(op) || std::holds_alternative<op::Clamp>(op) ||
         std::holds_alternative<op::PatchAttention>(op);
}

void TowerLowering::lower(const op::Patches& op, const Node& node) {
  steps.emplace_back(Patches{op, shape.pixels, pixels, values.define_bf16(node.output)});
}

void TowerLowering::lower(const op::Locate& op, const Node& node) {
  steps.emplace_back(Locate{constants.matrix({{{op.table}, {}}}, padded(op.table->rows())), op.side,
                            op.square, values.operand(node.inputs[0]), values.define_f32(node.output)});
}

void TowerLowering::lower(const op::Activate& op, const Node& node) {
  RowCopy& copy = add_copy(node.inputs[0], node.output);
  copy.activation = op.activation;
  copy.width = values.width(node.output);
  copy.end_column = copy.output_stride;
}

void TowerLowering::lower(const op::Clamp& op, const Node& node) {
  RowCopy& copy = add_copy(node.inputs[0], node.output);
  copy.low = op.low;
  copy.high = op.high;
}

void TowerLowering::lower(const op::Concat& /*op*/, const Node& node) {
  int column = 0;
  for (const Value input : node.inputs) {
    if (!values.lies_in_whole(input)) add_copy(input, node.output, column);
    column += values.width(input);
  }
}

void TowerLowering::lower(const op::Join& /*op*/, const Node& node) {
  const Value input = node.inputs[0];
  const int count = shape.patches_per_token();
  for (int i = 0; i < count; ++i) {
    RowCopy& copy = add_copy(input, node.output, i * values.width(input));
    if (copy.input.f32 != nullptr) copy.input.f32 += int64_t{i} * copy.input_stride;
    if (copy.input.bf16 != nullptr) copy.input.bf16 += int64_t{i} * copy.input_stride;
    copy.input_stride *= count;
  }
}

void TowerLowering::lower(const op::Pool& op, const Node& node) {
  steps.emplace_back(Pool{values.operand(node.inputs[0]), values.stride(node.output),
                          shape.patches_per_token(), op.scale, constants.vector(op.shift),
                          constants.vector(op.gain), values.define_f32(node.output)});
}

void TowerLowering::lower(const op::PatchAttention& op, const Node& node) {
  if (op.head_size > kLargestPatchHead) {
    fail(ErrorCode::unsupported, "CUDA needs a tower's heads to have at most {} channels, not {}",
         kLargestPatchHead, op.head_size);
  }
  const Value input = node.inputs[0];
  PatchAttention attention{
      .heads = op.heads,
      .head_size = op.head_size,
      .scale = op.scale * std::numbers::log2e_v<float>,
      .row_frequencies = constants.floats(op.frequencies),
      .column_frequencies = constants.floats(op.by_column()),
      .halves = op.halves,
      .norms = {constants.norm(op.query_norm), constants.norm(op.key_norm), constants.norm(op.value_norm)},
      .input = values.operand(input),
      .input_stride = values.stride(input),
      .bias = values[input].bias,
      .output = values.define_bf16_with_zero_padding(node.output),
      .output_stride = values.stride(node.output)};
  attention.prepared = values.take<Bf16>(input, int64_t{3} * op.heads * attention.channels());
  steps.emplace_back(attention);
}

RowCopy& TowerLowering::add_copy(Value input, Value output, int first_column) {
  const int end = first_column + values.width(input);
  const RowCopy copy{.input = values.operand(input),
                     .input_stride = values.stride(input),
                     .width = values.width(input),
                     .bias = values[input].bias,
                     .output = values.is_defined(output) ? values[output].bf16 : values.define_bf16(output),
                     .output_stride = values.stride(output),
                     .first_column = first_column,
                     .end_column = end == values.width(output) ? values.stride(output) : end};
  return std::get<RowCopy>(steps.emplace_back(copy));
}

}  // namespace ingot::cuda
