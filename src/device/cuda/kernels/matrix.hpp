// How weights lie on the GPU, and the kernels that write and read that layout.
#pragma once

#include <cstddef>
#include <cstdint>

#include "checkpoint/weight.hpp"
#include "device/cuda/driver.hpp"

namespace ingot::cuda {

using Bf16 = uint16_t;

/// Matrices and values are padded with zeros to a multiple of this, so that no kernel has a ragged edge.
constexpr int kPadding = 64;
constexpr int kTileRows = 16;
constexpr int kUnitColumns = 64;
constexpr int kCellColumns = 16;

constexpr int padded(int width) {
  return round_up(width, kPadding);
}

enum class Codes : uint8_t {
  bf16,
  // Integers, with an offset beside each scale.
  int2,
  int4,
  int5,
  int8,
  // These have scales alone.
  centred6,  // the code less 32
  iq4,       // one of `kIq4Levels`
  fp4,
  fp8,
};

constexpr int bits_of(Codes codes) {
  switch (codes) {
    case Codes::bf16:
      return 16;
    case Codes::int2:
      return 2;
    case Codes::int5:
      return 5;
    case Codes::centred6:
      return 6;
    case Codes::int8:
    case Codes::fp8:
      return 8;
    default:
      return 4;
  }
}

constexpr bool is_affine(Codes codes) {
  return codes >= Codes::int2 && codes <= Codes::int8;
}

constexpr int most_scale_words(Codes codes) {
  return codes == Codes::bf16 ? 0 : codes == Codes::int2 ? 4 : 2;
}

/// A bf16 matrix is row-major, as cuBLASLt reads it. A quantized one is [tile of 16 rows][unit of 64
/// columns], and a unit is its codes, [row][cell of 16 weights], followed by [row][scale_words]. A cell is
/// what one lane feeds to the tensor cores; `cell.cuh` has its order. Codes of 5 or 6 bits lie in two such
/// planes: the low four bits, and then the others.
///
/// A word is a bf16 scale and offset, or else two bf16 scales. All are multiplied by powers of two, so that
/// a mask and one multiply-add turn two codes into weights.
struct Matrix {
  std::byte* data = nullptr;
  int rows = 0;
  int columns = 0;
  Codes codes = Codes::bf16;
  int scale_words = 0;      // 0 for bf16, 4 for int2, else 1 or 2
  bool row_scaled = false;  // as in `WeightFormat`
  /// If set, no result depends on which kernel multiplies. Each sums so many runs of consecutive units by
  /// themselves, of which the first are one longer if need be, and then adds those sums in order.
  int fixed_splits = 0;

  constexpr bool quantized() const { return codes != Codes::bf16; }
  constexpr int units() const { return columns / kUnitColumns; }
  /// Of one of those runs, or of a whole row if there are none.
  constexpr int split_units(int split) const {
    return fixed_splits > 1 ? (units() + fixed_splits - 1 - split) / fixed_splits : units();
  }
  constexpr int unit_bytes() const {
    return kTileRows * (kUnitColumns * bits_of(codes) / 8 + 4 * scale_words);
  }
  constexpr int64_t bytes() const {
    return int64_t{rows / kTileRows} * columns * unit_bytes() / kUnitColumns;
  }
};

constexpr int most_unit_bytes(Codes codes) {
  return Matrix{.codes = codes, .scale_words = most_scale_words(codes)}.unit_bytes();
}

/// Where the rows of a weight go in a matrix, or its values in a vector.
struct RowPlacement {
  int first = 0;
  bool alternating = false;  // a gate and its up projection take turns in runs of eight
  int period = INT32_MAX;    // the rows of one expert
  int stride = 0;            // from one period's place to the next
  int step = 1;              // from one row's place to the next

  constexpr int operator()(int row) const {
    const int inner = row % period;
    return first + row / period * stride + step * (alternating ? inner / 8 * 16 + inner % 8 : inner);
  }
};

/// Rows of a weight on the GPU, as `WeightRows` has them. Without `data`, random values are made instead.
struct SourceRows {
  WeightFormat format;
  int first = 0;
  int count = 0;
  int columns = 0;
  const std::byte* data = nullptr;
  const std::byte* scales = nullptr;
  const std::byte* offsets = nullptr;
  const std::byte* factors = nullptr;
  float spread = 0;  // of the random values
};

void pack_rows(const Queue& queue, const SourceRows& source, const Matrix& matrix, RowPlacement placement);

/// Writes rows [first, first + count) of a quantized matrix as row-major bf16. Both are whole tiles.
void expand_rows(const Queue& queue, const Matrix& matrix, int first, int count, Bf16* out);

/// A negative token t stands for `last_samples[-1 - t]`. Every step begins with this kernel, and no later
/// one starts before all earlier work is complete.
void embed(const Queue& queue, const Matrix& table, const int32_t* tokens, const int32_t* last_samples,
           int rows, float scale, float* out);

}  // namespace ingot::cuda
