#include "device/cuda/value_buffers.hpp"

#include <utility>

namespace ingot::cuda {

ValueBuffers::ValueBuffers(const Graph& graph, std::vector<int> rows, Arena& scratch)
    : widths_(graph.widths), rows_(std::move(rows)), scratch_(scratch), values_(widths_.size()) {
  const std::vector<int> uses = use_counts(graph);
  for (const Node& node : graph.nodes) {
    if (!std::holds_alternative<op::Concat>(node.op)) continue;
    int column = 0;
    for (const Value part : node.inputs) {
      if (uses[part] == 1 && column % kPadding == 0 && width(part) == stride(part)) {
        values_[part].whole = node.output;
        values_[part].first_column = column;
      }
      column += width(part);
    }
  }
}

std::pair<Bf16*, int> ValueBuffers::place_bf16(Value value, bool zero_padding) {
  Entry& entry = values_[value];
  if (entry.whole < 0)
    return {zero_padding ? define_bf16_with_zero_padding(value) : define_bf16(value), stride(value)};
  if (!is_defined(entry.whole)) define_bf16(entry.whole);
  entry.placed = true;
  entry.forms.bf16 = (*this)[entry.whole].bf16 + entry.first_column;
  return {entry.forms.bf16, stride(entry.whole)};
}

Operand ValueBuffers::operand(Value value) const {
  const Forms& forms = values_[value].forms;
  return forms.f32 != nullptr ? Operand{.f32 = forms.f32} : Operand{.bf16 = forms.bf16};
}

Bf16* ValueBuffers::define_bf16_with_zero_padding(Value value) {
  if (stride(value) == width(value)) return define_bf16(value);
  const Kind kind{int64_t{rows_[value]} * stride(value) * int64_t{sizeof(Bf16)}, width(value)};
  return (*this)[value].bf16 = reinterpret_cast<Bf16*>(take_bytes(value, kind));
}

void ValueBuffers::release(Value value) {
  spare_.insert(values_[value].buffers.begin(), values_[value].buffers.end());
  values_[value].buffers.clear();
}

float* ValueBuffers::hand_over(Value from, Value to) {
  values_[to].buffers = std::exchange(values_[from].buffers, {});
  return (*this)[to].f32 = (*this)[from].f32;
}

std::byte* ValueBuffers::take_bytes(Value owner, Kind kind) {
  auto spare = spare_.extract(kind);
  std::byte* buffer = spare ? spare.mapped() : scratch_.take(kind.first);
  values_[owner].buffers.emplace_back(kind, buffer);
  return buffer;
}

}  // namespace ingot::cuda
