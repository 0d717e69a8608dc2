// How a warp brings weights and inputs through shared memory to the tensor cores. The weights are the 16-row
// operand and the input rows the 8-column one.
#pragma once

#include "device/cuda/kernels/cell.cuh"

namespace ingot::cuda {

/// A line is the 64 bf16 values that one row has in a unit.
constexpr int kLineBytes = kUnitColumns * sizeof(Bf16);

/// Where a thread's 16 bytes go when eight threads copy each line. Odd lines swap neighbouring pieces, which
/// frees `read_line` of bank conflicts.
__device__ inline int line_piece_offset(int thread) {
  return (thread ^ (thread / 8 % 2)) * 16;
}

/// A warp starts copying up to `Lines` lines. `from` is this lane's piece of the first four.
template <int Lines>
__device__ void fetch_lines(Shared to, const Bf16* from, int stride, int count) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int line = 0; line < Lines; line += 4) {
    if (line + lane / 8 < count)
      copy_async(to + line_piece_offset(lane) + line * kLineBytes, from + line * stride);
  }
}

__device__ inline Cell read_line(const std::byte* lines, int line, int cell) {
  const auto* pieces = reinterpret_cast<const uint4*>(lines + line * kLineBytes) + 2 * cell;
  return make_cell(pieces[line % 2], pieces[1 - line % 2]);
}

/// One warp's way along `Tiles` tiles, through every `step`-th unit.
template <Codes Kind, int Tiles>
class WeightStream {
 public:
  __device__ WeightStream(const Matrix& matrix, int first_tile, int first_unit, int step)
      : columns_(matrix.columns), scale_words_(matrix.scale_words), step_(step) {
    const int lane = threadIdx.x % 32;
    if constexpr (Kind == Codes::bf16) {
      next_ = matrix.data + int64_t{first_tile * kTileRows + lane / 8} * columns_ * 2 +
              first_unit * kLineBytes + lane % 8 * 16;
    } else {
      next_ = matrix.data + (int64_t{first_tile} * matrix.units() + first_unit) * unit_bytes() + lane * 16;
    }
  }

  /// What `fetch_next` brings.
  __device__ int bytes() const { return Tiles * unit_bytes(); }

  __device__ void fetch_next(Shared stage) {
    if constexpr (Kind == Codes::bf16) {
      fetch_lines<Tiles * kTileRows>(stage, reinterpret_cast<const Bf16*>(next_), columns_, INT_MAX);
      next_ += step_ * kLineBytes;
    } else {
      const int lane = threadIdx.x % 32;
#pragma unroll
      for (int tile = 0; tile < Tiles; ++tile) {
        const Shared to = stage + tile * unit_bytes() + lane * 16;
        const std::byte* from = next_ + tile * (columns_ / kUnitColumns * unit_bytes());
#pragma unroll
        for (int offset = 0; offset < kCodeBytes; offset += 512) copy_async(to + offset, from + offset);
        if (lane < 4 * scale_words_) copy_async(to + kCodeBytes, from + kCodeBytes);
      }
      next_ += step_ * unit_bytes();
    }
  }

  /// Adds the products of a fetched unit with `rows` lines to `sums`, but for the shortfall. Any order of the
  /// columns will do if both operands have the same, so each lane simply feeds its own cell.
  template <int Eights>
  __device__ void multiply(const std::byte* stage, const std::byte* lines, int rows,
                           float (&sums)[Tiles][Eights][4]) const {
    const int row = threadIdx.x % 32 / 4;
    const int cell = threadIdx.x % 4;
    Cell upper[Tiles];
    Cell lower[Tiles];
#pragma unroll
    for (int tile = 0; tile < Tiles; ++tile) {
      upper[tile] = read(stage + tile * unit_bytes(), row, cell);
      lower[tile] = read(stage + tile * unit_bytes(), row + 8, cell);
    }
#pragma unroll
    for (int eight = 0; eight < Eights; ++eight) {
      if (Eights == 8 && eight > 0 && eight % 2 == 0 && 8 * eight >= rows) return;
      // Lanes past the last row repeat it, and their sums are dropped.
      const Cell x = read_line(lines, min(8 * eight + row, rows - 1), cell);
#pragma unroll
      for (int i = 0; i < kCellColumns / 2; i += 2) {
#pragma unroll
        for (int tile = 0; tile < Tiles; ++tile) {
          const uint32_t a[4] = {upper[tile].pairs[i], lower[tile].pairs[i], upper[tile].pairs[i + 1],
                                 lower[tile].pairs[i + 1]};
          multiply_add(sums[tile][eight], a, x.pairs[i], x.pairs[i + 1]);
        }
      }
    }
  }

 private:
  static constexpr int kCodeBytes = kTileRows * kUnitColumns * bits_of(Kind) / 8;

  __device__ int unit_bytes() const {
    return kCodeBytes + (Kind == Codes::bf16 ? 0 : kTileRows * 4 * scale_words_);
  }

  __device__ Cell read(const std::byte* unit, int row, int cell) const {
    if constexpr (Kind == Codes::bf16) {
      return read_line(unit, row, cell);
    } else {
      return read_cell<Kind>(unit, scale_words_, row, cell);
    }
  }

  const std::byte* next_;
  int columns_;
  int scale_words_;
  int step_;
};

}  // namespace ingot::cuda
