// The kernels that only images need.
#pragma once

#include <cmath>

#include "device/cuda/kernels/attention.hpp"

namespace ingot::cuda {

/// See `op::ImageRows`. It works in place.
struct ImageRows {
  float* values = nullptr;
  int width = 0;
  const float* features = nullptr;  // a row for each row of the step, from the op's first column on
  int feature_stride = 0;
  bool adds = false;
};

void insert_image_rows(const Queue& queue, const ImageRows& step, const RowPlace* places, int rows);

struct Patches {
  op::Patches levels;
  int side = 0;  // in pixels
  const uint8_t* pixels = nullptr;
  Bf16* output = nullptr;
};

void cut_patches(const Queue& queue, const Patches& patches, const PatchGrid& grid);

struct Locate {
  Matrix table;  // bf16
  int side = 0;
  bool square = false;
  Operand input;
  float* output = nullptr;
};

void locate(const Queue& queue, const Locate& step, const PatchGrid& grid);

/// Copies rows into some columns of others, adding a bias, activating and clamping on the way.
struct RowCopy {
  Operand input;
  int input_stride = 0;
  int width = 0;
  const float* bias = nullptr;
  std::optional<Activation> activation;
  float low = -INFINITY;
  float high = INFINITY;
  Bf16* output = nullptr;
  int output_stride = 0;
  int first_column = 0;
  int end_column = 0;  // those past the copied ones, up to here, become zero
};

void copy_rows(const Queue& queue, const RowCopy& copy, int rows);

struct Pool {
  Operand input;
  int stride = 0;
  int count = 0;  // of rows that make one
  float scale = 1;
  const float* shift = nullptr;
  const float* gain = nullptr;
  float* output = nullptr;
};

/// `rows` counts those of the output.
void pool_rows(const Queue& queue, const Pool& pool, int rows);

constexpr int kLargestPatchHead = 128;

struct PatchAttention {
  int heads = 0;
  int head_size = 0;
  float scale = 0;  // of the scores, times log2(e)
  const float* row_frequencies = nullptr;
  const float* column_frequencies = nullptr;
  bool halves = false;
  std::array<Norm, 3> norms;  // of the queries, the keys and the values
  Operand input;
  int input_stride = 0;
  const float* bias = nullptr;  // still to be added to the input
  Bf16* prepared = nullptr;     // scratch: [head][patch][query], and then [head][patch][key | value]
  Bf16* output = nullptr;
  int output_stride = 0;

  /// The head size, padded with zeros.
  constexpr int channels() const { return head_size <= 64 ? 64 : head_size <= 80 ? 80 : kLargestPatchHead; }
};

void attend_patches(const Queue& queue, const PatchAttention& attention, const PatchGrid& grid);

}  // namespace ingot::cuda
