// Weight matrices in the layout of `Panel`.
#pragma once

#include <vector>

#include "base/system.hpp"
#include "checkpoint/weight.hpp"
#include "device/cpu/kernels.hpp"
#include "device/cpu/thread_pool.hpp"
#include "ingot/progress.hpp"

namespace ingot::cpu {

/// A view of one matrix. Rows of zeros fill its last panel.
class PackedMatrix {
 public:
  PackedMatrix(const Weight& weight, int lanes, std::byte* data);

  static int64_t bytes_for(const Weight& weight);

  int rows() const { return rows_; }
  int panels() const { return ceil_div(rows_, kPanelWidth); }
  bool quantized() const { return format_.quantized(); }
  Panel panel(int index) const;

  /// Stores `count` rows from `first`, which starts a panel.
  void pack(int first, int count, const WeightRows& source) const;
  void read_row(int row, float* out) const;

 private:
  int strip_width() const { return 2 * lanes_; }
  std::byte* strip_of(int row) const { return data_ + row / strip_width() * strip_bytes_; }
  /// Where a row's value lies in each run of floats of its strip.
  std::byte* floats_of(int row) const;
  /// Likewise among the words of its codes.
  std::byte* words_of(int row) const;

  std::byte* data_;
  int rows_;
  int columns_;
  int groups_;
  WeightFormat format_;
  int lanes_;
  int64_t strip_bytes_;
};

/// The matrices of a model, in one mapping and in order of use.
class PackedWeights {
 public:
  PackedWeights(const std::vector<WeightPtr>& weights, int lanes, ThreadPool& pool, const Monitor& monitor);

  static int64_t bytes_for(const std::vector<WeightPtr>& weights);

  /// By index in `weights`.
  const PackedMatrix& operator[](int index) const { return matrices_[index]; }

 private:
  LazyMemory memory_;
  std::vector<PackedMatrix> matrices_;
};

}  // namespace ingot::cpu
