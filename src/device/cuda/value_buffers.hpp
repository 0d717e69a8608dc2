#pragma once

#include <map>

#include "device/cuda/program.hpp"

namespace ingot::cuda {

/// Where the values of one graph lie. A released value's buffers serve later values of the same size.
class ValueBuffers {
 public:
  /// `rows` has the most of each value.
  ValueBuffers(const Graph& graph, std::vector<int> rows, Arena& scratch);

  /// A value has one form or both.
  struct Forms {
    float* f32 = nullptr;
    Bf16* bf16 = nullptr;
    float* squares = nullptr;  // set if the reader may have to finish `norm`; see Matmul
    Norm norm;
    const float* bias = nullptr;  // set if the reader must add it
  };

  Forms& operator[](Value value) { return values_[value].forms; }
  int rows(Value value) const { return rows_[value]; }
  int width(Value value) const { return widths_[value]; }
  int stride(Value value) const { return padded(widths_[value]); }
  bool is_defined(Value value) const {
    return values_[value].forms.f32 != nullptr || values_[value].forms.bf16 != nullptr;
  }
  /// The more exact form.
  Operand operand(Value value) const;

  float* define_f32(Value value) { return (*this)[value].f32 = take<float>(value, stride(value)); }
  Bf16* define_bf16(Value value) { return (*this)[value].bf16 = take<Bf16>(value, stride(value)); }
  /// For kernels that leave the padding alone.
  Bf16* define_bf16_with_zero_padding(Value value);
  /// For kernels whose output has a stride of its own, which is the second result. If the value is only a
  /// part of a `Concat`, and that lines up, its place there is the first.
  std::pair<Bf16*, int> place_bf16(Value value, bool zero_padding = false);
  bool lies_in_whole(Value value) const { return values_[value].placed; }

  /// `row_items` for each row, until `owner` is released.
  template <class T>
  T* take(Value owner, int64_t row_items) {
    return reinterpret_cast<T*>(
        take_bytes(owner, {rows_[owner] * row_items * static_cast<int64_t>(sizeof(T)), 0}));
  }
  /// Likewise for a step that may be moved earlier, where other buffers could still be in use.
  template <class T>
  T* take_early(Value owner, int64_t row_items) {
    return reinterpret_cast<T*>(
        take_bytes(owner, {rows_[owner] * row_items * static_cast<int64_t>(sizeof(T)), -1}));
  }
  void release(Value value);
  /// Gives the f32 form of a value that is no longer needed to another.
  float* hand_over(Value from, Value to);

 private:
  /// A buffer's bytes, and the width past which nothing writes its rows, or 0; or -1 for `take_early`.
  using Kind = std::pair<int64_t, int>;
  struct Entry {
    Forms forms;
    std::vector<std::pair<Kind, std::byte*>> buffers;
    Value whole = -1;  // that it can be written into, from `first_column` on
    int first_column = 0;
    bool placed = false;
  };

  std::byte* take_bytes(Value owner, Kind kind);

  std::vector<int> widths_;
  std::vector<int> rows_;
  Arena& scratch_;
  std::vector<Entry> values_;
  std::multimap<Kind, std::byte*> spare_;
};

}  // namespace ingot::cuda
