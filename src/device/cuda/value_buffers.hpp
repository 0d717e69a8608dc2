#pragma once

#include <map>

#include "device/cuda/program.hpp"

namespace ingot::cuda {

/// Where the values of one graph lie. A released value's buffers serve later values of the same size.
class ValueBuffers {
 public:
  ValueBuffers(const Graph& graph, int rows, Arena& scratch)
      : widths_(graph.widths), rows_(rows), scratch_(scratch), values_(widths_.size()) {}

  /// A value has one form or both.
  struct Forms {
    float* wide = nullptr;
    Bf16* narrow = nullptr;
    float* squares = nullptr;  // set if the reader must finish `norm`; see Product
    Norm norm;
  };

  Forms& operator[](Value value) { return values_[value].forms; }
  int width(Value value) const { return widths_[value]; }
  int stride(Value value) const { return padded(widths_[value]); }
  /// The more exact form.
  Operand operand(Value value) const;

  float* define_wide(Value value) { return (*this)[value].wide = take<float>(value, stride(value)); }
  Bf16* define_narrow(Value value) { return (*this)[value].narrow = take<Bf16>(value, stride(value)); }
  /// For kernels that leave the padding alone.
  Bf16* define_narrow_with_zero_padding(Value value);

  /// `row_items` for each row, until `owner` is released.
  template <class T>
  T* take(Value owner, int64_t row_items) {
    return reinterpret_cast<T*>(take_bytes(owner, rows_ * row_items * static_cast<int64_t>(sizeof(T))));
  }
  void release(Value value);

 private:
  struct Entry {
    Forms forms;
    std::vector<std::pair<int64_t, std::byte*>> buffers;
  };

  std::byte* take_bytes(Value owner, int64_t bytes);

  std::vector<int> widths_;
  int rows_;
  Arena& scratch_;
  std::vector<Entry> values_;
  std::multimap<int64_t, std::byte*> spare_;  // by size
};

}  // namespace ingot::cuda
