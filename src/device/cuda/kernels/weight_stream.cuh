// How a warp brings weights and inputs through shared memory to the tensor cores. The weights are the 16-row
// operand and the input rows the 8-column one.
#pragma once

#include "device/cuda/kernels/cell.cuh"

namespace ingot::cuda {

/// A warp starts copying up to `Lines` lines. `from` is this lane's piece of the first four.
template <int Lines>
__device__ void fetch_lines(Shared to, const Bf16* from, int stride, int count) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int line = 0; line < Lines; line += 4) {
    if (line + lane / 8 < count)
      copy_async(to + line_piece(line % 8 + lane / 8, lane % 8) + line / 8 * 8 * kLineBytes,
                 from + line * stride);
  }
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
        for (int offset = 0; offset < kWholeBytes; offset += 512) copy_async(to + offset, from + offset);
        if (lane < (kCodeBytes - kWholeBytes) / 16 + 4 * scale_words_)
          copy_async(to + kWholeBytes, from + kWholeBytes);
      }
      next_ += step_ * unit_bytes();
    }
  }

  /// Adds the products of a fetched unit with `rows` lines to `sums`, but for the shortfall.
  template <int Eights>
  __device__ void multiply(const std::byte* stage, const std::byte* lines, int rows,
                           float (&sums)[Tiles][Eights][4]) const {
    const int lane = threadIdx.x % 32;
    Fragments weights[Tiles];
#pragma unroll
    for (int tile = 0; tile < Tiles; ++tile) read(stage + tile * unit_bytes(), weights[tile]);
#pragma unroll
    for (int eight = 0; eight < Eights; ++eight) {
      if (Eights == 8 && eight > 0 && eight % 2 == 0 && 8 * eight >= rows) return;
      // Lanes past the last row repeat it, and their sums are dropped.
      const int line = min(8 * eight + lane % 8, rows - 1);
      uint32_t x[2][4];
#pragma unroll
      for (int half = 0; half < 2; ++half)
        load_fragments(x[half], shared_address(lines) + line_piece(line, 4 * half + lane / 8));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
#pragma unroll
        for (int tile = 0; tile < Tiles; ++tile)
          multiply_add(sums[tile][eight], weights[tile][i], x[i / 2][i % 2 * 2], x[i / 2][i % 2 * 2 + 1]);
      }
    }
  }

 private:
  static constexpr int kCodeBytes = kTileRows * kUnitColumns * bits_of(Kind) / 8;
  static constexpr int kWholeBytes = kCodeBytes / 512 * 512;  // that all lanes share in copying

  __device__ int unit_bytes() const {
    return kCodeBytes + (Kind == Codes::bf16 ? 0 : kTileRows * 4 * scale_words_);
  }

  __device__ void read(const std::byte* unit, Fragments& fragments) const {
    if constexpr (Kind == Codes::bf16) {
      read_lines(shared_address(unit), fragments);
    } else {
      const int lane = threadIdx.x % 32;
      interleave(read_cell<Kind>(unit, scale_words_, lane / 4, lane % 4),
                 read_cell<Kind>(unit, scale_words_, lane / 4 + 8, lane % 4), fragments);
    }
  }

  const std::byte* next_;
  int columns_;
  int scale_words_;
  int step_;
};

}  // namespace ingot::cuda
