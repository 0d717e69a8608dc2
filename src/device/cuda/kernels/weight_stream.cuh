// How a warp brings weights and inputs through shared memory to the tensor cores. The weights are the 16-row
// operand and the input rows the 8-column one.
//
// With quantized weights, a multiprocessor issues instructions barely faster than memory feeds it. So every
// address is a stage's, plus an offset that the lane keeps, plus a constant.
#pragma once

#include "device/cuda/kernels/cell.cuh"

namespace ingot::cuda {

/// Copies up to `Lines` lines from rows that lie `stride` values apart.
template <int Lines>
class LineCopier {
 public:
  /// `from` is the start of the first row.
  __device__ LineCopier(const Bf16* from, int stride)
      : next_(from + int64_t{lane() / 8} * stride + lane() % 8 * 8), stride_(stride) {}

  /// Then it moves on by `step` values.
  __device__ void fetch_next(Shared to, int count, int step) {
#pragma unroll
    for (int line = 0; line < Lines; line += 4) {
      // Four lines further on, the swizzle swaps the halves of a line.
      if (line_ < count - line)
        copy_async(to + (line % 8 == 0 ? piece_ : piece_ ^ 64) + line * kLineBytes, next_ + line * stride_);
    }
    next_ += step;
  }

  /// Likewise for all lines, which are `read_once`.
  __device__ void stream_next(Shared to, int step) {
    const Shared pieces[2] = {lanes_own(to + piece_), lanes_own(to + (piece_ ^ 64))};
#pragma unroll
    for (int line = 0; line < Lines; line += 4)
      stream_async(pieces[line / 4 % 2] + line * kLineBytes, next_ + line * stride_);
    next_ += step;
  }

  __device__ void skip(int64_t values) {
    next_ += values;
  }

 private:
  __device__ static int lane() {
    return threadIdx.x % 32;
  }

  const Bf16* next_;
  int stride_;
  int line_ = kept(lane() / 8);
  int piece_ = kept(line_piece(lane() / 8, lane() % 8));
};

/// One warp's way along `Tiles` tiles, through every `step`-th unit. `OneWord` promises that
/// `Matrix::scale_words` is 1.
template <Codes Kind, int Tiles, bool OneWord = false>
class WeightStream {
 public:
  /// What `fetch_next` fills.
  static constexpr int kBytes = Tiles * most_unit_bytes(Kind);

  /// A stage has room for `lines` input lines, or for all of each eight.
  __device__ WeightStream(const Matrix& matrix, int first_tile, int first_unit, int step, int lines = 8)
      : rows_(reinterpret_cast<const Bf16*>(matrix.data) + int64_t{first_tile * kTileRows} * matrix.columns +
                  first_unit * kUnitColumns,
              matrix.columns) {
    const int lane = threadIdx.x % 32;
    const int words = OneWord ? 1 : matrix.scale_words;
    const int unit_bytes = kCodeBytes + kTileRows * 4 * words;
    tile_bytes_ = matrix.units() * unit_bytes;
    next_ = matrix.data + int64_t{first_tile} * tile_bytes_ + first_unit * unit_bytes + lane * 16;
    step_ = uniform(step * (Kind == Codes::bf16 ? kUnitColumns : unit_bytes));
    rest_bytes_ = unit_bytes - kWholeBytes;
    input_at_ = kept(line_piece(min(lane % 8, lines - 1), lane / 8));
    if constexpr (Kind == Codes::bf16) return;
    piece_ = kept(lane * 16);
    codes_at_ = kept(codes_offset(Kind, 0, lane));
    high_at_ = low_bits_of(Kind) < bits_of(Kind) ? kept(high_offset(Kind, 0, lane)) : 0;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      scales_at_[i] = kept(scale_offset(Kind, words, lane / 4 + i / 2 * 8, 0) + 4 * (i % 2) * (words - 1));
  }

  __device__ void skip_tiles(const Matrix& matrix, int count) {
    rows_.skip(int64_t{count * kTileRows} * matrix.columns);
    next_ += int64_t{count} * tile_bytes_;
  }

  __device__ void fetch_next(Shared stage) {
    if constexpr (Kind == Codes::bf16) {
      rows_.stream_next(stage, step_);
    } else {
#pragma unroll
      for (int tile = 0; tile < Tiles; ++tile) {
        const Shared to = lanes_own(stage + piece_) + tile * most_unit_bytes(Kind);
        const std::byte* from = next_ + static_cast<uint32_t>(tile * tile_bytes_);
#pragma unroll
        for (int offset = 0; offset < kWholeBytes; offset += 512) stream_async(to + offset, from + offset);
        if (piece_ < rest_bytes_) stream_async(to + kWholeBytes, from + kWholeBytes);
      }
      next_ += static_cast<uint32_t>(step_);
    }
  }

  /// Adds the products of a fetched unit with `rows` lines to `sums`, but for the shortfall. The sums of
  /// later rows mean nothing.
  template <int Eights>
  __device__ void multiply(Shared stage, Shared lines, int rows, float (&sums)[Tiles][Eights][4]) const {
    Fragments weights[Tiles];
#pragma unroll
    for (int tile = 0; tile < Tiles; ++tile) read(stage + tile * most_unit_bytes(Kind), weights[tile]);
#pragma unroll
    for (int eight = 0; eight < Eights; ++eight) {
      if (Eights == 8 && eight > 0 && eight % 2 == 0 && 8 * eight >= rows) return;
      uint32_t x[2][4];
#pragma unroll
      for (int half = 0; half < 2; ++half)
        load_fragments(x[half], lines + (input_at_ ^ 64 * half) + 8 * eight * kLineBytes);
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

  __device__ void read(Shared unit, Fragments& fragments) const {
    if constexpr (Kind == Codes::bf16) {
      read_lines(unit, fragments);
    } else {
      const auto at = [&](int offset) {
        return static_cast<const std::byte*>(__cvta_shared_to_generic(unit + offset));
      };
      const auto cell = [&](int half) {
        const int lower = scale_offset(Kind, 1, 8, 0) - scale_offset(Kind, 1, 0, 0);
        const int first = OneWord ? scales_at_[0] + half * lower : scales_at_[2 * half];
        return read_cell<Kind>(at(codes_at_ + codes_offset(Kind, 8 * half, 0)),
                               at(high_at_ + high_offset(Kind, 8 * half, 0) - high_offset(Kind, 0, 0)),
                               at(first), at(OneWord ? first : scales_at_[2 * half + 1]));
      };
      interleave(cell(0), cell(1), fragments);
    }
  }

  LineCopier<Tiles * kTileRows> rows_;  // of bf16
  const std::byte* next_;
  int tile_bytes_;
  int step_;
  int rest_bytes_;
  // The lane's offsets in a unit, or among lines.
  int piece_;
  int codes_at_;
  int high_at_;
  int scales_at_[4];
  int input_at_;
};

}  // namespace ingot::cuda
