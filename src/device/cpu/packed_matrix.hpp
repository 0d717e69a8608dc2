// Weight matrices in the layout of `Panel`.
#pragma once

#include <span>
#include <vector>

#include "base/system.hpp"
#include "checkpoint/weight.hpp"
#include "device/cpu/strip_layout.hpp"
#include "device/cpu/thread_pool.hpp"
#include "ingot/progress.hpp"

namespace ingot::cpu {

/// A weight that holds `count` matrices, one below the other: those of experts, or just one.
struct Stack {
  WeightPtr weight;
  int count = 1;
  bool by_vectors = false;  // It goes to `Kernels::multiply` or `add_product` directly.

  int rows() const { return weight->rows() / count; }
};

/// Whether products with such a matrix read quantized `Activations`.
inline bool takes_int8(const WeightFormat& format) {
  return format.quantized() && format.codec != Codec::mxfp8;
}

/// What products with it read.
InputForm input_form(const Kernels& kernels, const Weight& weight);
InputForm input_form(const Kernels& kernels, const Stack& stack);

/// A view of a stack. Rows of zeros fill the last panel of each matrix.
class PackedMatrix {
 public:
  PackedMatrix(const Stack& stack, const Kernels& kernels, std::byte* data);

  static int64_t bytes_for(const Stack& stack);

  /// Of one matrix.
  int rows() const { return rows_; }
  int panels() const { return ceil_div(rows_, kPanelWidth); }
  int columns() const { return columns_; }
  int64_t matrix_bytes() const { return panels() * kPanelWidth / layout_.width * layout_.bytes; }

  const StripLayout& layout() const { return layout_; }
  InputForm input() const { return layout_.input; }
  /// Whether it is floats that vectors multiply.
  bool is_plain() const { return !layout_.format.quantized() && input() == InputForm::floats; }
  /// Panels are numbered through the whole stack.
  Panel panel(int index) const;

  /// Stores `count` rows, from the start of a panel.
  void pack(int panel, int count, const WeightRows& source) const;
  void copy_panel(int from, int to) const;
  void read_row(int row, float* out) const;

 private:
  std::byte* strip_of(int row) const { return data_ + row / layout_.width * layout_.bytes; }
  /// The first `count` of a row's floats.
  void read_floats(int row, int count, float* out) const;

  std::byte* data_;
  int rows_;
  int columns_;
  int groups_;
  StripLayout layout_;
};

/// The matrices of a model, in one mapping and in order of use.
class PackedWeights {
 public:
  PackedWeights(const std::vector<Stack>& stacks, const Kernels& kernels, ThreadPool& pool,
                const Monitor& monitor);

  static int64_t bytes_for(const std::vector<Stack>& stacks);

  /// By index in `stacks`.
  const PackedMatrix& operator[](int index) const { return matrices_[index]; }
  std::span<std::byte> memory() const { return {memory_.data(), static_cast<size_t>(bytes_)}; }

 private:
  int64_t bytes_;
  LazyMemory memory_;
  std::vector<PackedMatrix> matrices_;
};

}  // namespace ingot::cpu
