// Weight matrices in the layout of `Panel`.
#pragma once

#include <vector>

#include "base/system.hpp"
#include "checkpoint/weight.hpp"
#include "device/cpu/kernels.hpp"
#include "device/cpu/thread_pool.hpp"
#include "ingot/progress.hpp"

namespace ingot::cpu {

/// A weight that holds `count` matrices, one below the other: those of experts, or just one.
struct Stack {
  WeightPtr weight;
  int count = 1;

  int rows() const { return weight->rows() / count; }
};

/// Whether products with such a matrix read quantized `Activations`.
inline bool takes_int8(const WeightFormat& format) {
  return format.quantized() && format.codec != Codec::mxfp8;
}

/// A view of a stack. Rows of zeros fill the last panel of each matrix.
class PackedMatrix {
 public:
  PackedMatrix(const Stack& stack, int lanes, std::byte* data);

  static int64_t bytes_for(const Stack& stack);

  /// Of one matrix.
  int rows() const { return rows_; }
  int panels() const { return ceil_div(rows_, kPanelWidth); }
  bool takes_int8() const { return cpu::takes_int8(format_); }
  /// Panels are numbered through the whole stack.
  Panel panel(int index) const;

  /// Stores `count` rows, from the start of a panel.
  void pack(int panel, int count, const WeightRows& source) const;
  void copy_panel(int from, int to) const;
  void read_row(int row, float* out) const;

 private:
  int strip_width() const { return 2 * lanes_; }
  std::byte* strip_of(int row) const { return data_ + row / strip_width() * strip_bytes_; }
  /// Where a row's value lies in each run of floats of its strip.
  int float_place(int lane) const;
  std::byte* floats_of(int row) const;
  /// Likewise among its scale bytes.
  std::byte* scale_bytes_of(int row) const { return strip_of(row) + row % strip_width(); }
  /// Likewise among its codes, which are words, or bytes for FP8.
  std::byte* codes_of(int row) const;
  std::byte* factor_of(int row) const;
  std::vector<uint8_t> read_codes(int row) const;

  std::byte* data_;
  int rows_;
  int columns_;
  int groups_;
  WeightFormat format_;
  int lanes_;
  int64_t scale_bytes_;  // of a row, with its offsets or padding
  int64_t strip_bytes_;
};

/// The matrices of a model, in one mapping and in order of use.
class PackedWeights {
 public:
  PackedWeights(const std::vector<Stack>& stacks, int lanes, ThreadPool& pool, const Monitor& monitor);

  static int64_t bytes_for(const std::vector<Stack>& stacks);

  /// By index in `stacks`.
  const PackedMatrix& operator[](int index) const { return matrices_[index]; }

 private:
  LazyMemory memory_;
  std::vector<PackedMatrix> matrices_;
};

}  // namespace ingot::cpu
