#include "device/cuda/value_buffers.hpp"

namespace ingot::cuda {

Operand ValueBuffers::operand(Value value) const {
  const Forms& forms = values_[value].forms;
  return forms.wide != nullptr ? Operand{.wide = forms.wide} : Operand{.narrow = forms.narrow};
}

Bf16* ValueBuffers::define_narrow_with_zero_padding(Value value) {
  if (stride(value) == width(value)) return define_narrow(value);
  return (*this)[value].narrow =
             scratch_.take<Bf16>(int64_t{rows_} * stride(value));  // Nothing else ever writes it.
}

void ValueBuffers::release(Value value) {
  spare_.insert(values_[value].buffers.begin(), values_[value].buffers.end());
  values_[value].buffers.clear();
}

std::byte* ValueBuffers::take_bytes(Value owner, int64_t bytes) {
  auto spare = spare_.extract(bytes);
  std::byte* buffer = spare ? spare.mapped() : scratch_.take(bytes);
  values_[owner].buffers.emplace_back(bytes, buffer);
  return buffer;
}

}  // namespace ingot::cuda
