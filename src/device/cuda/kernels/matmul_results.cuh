// Takes the partial sums of a team's warps to the output of a `Matmul`.
#pragma once

#include "device/cuda/kernels/matmul.hpp"
#include "device/cuda/kernels/primitives.cuh"

namespace ingot::cuda {

/// The floats from one input row's partial sums to the next. The row's squares follow its sums, and the other
/// three keep their stores off each other's banks.
constexpr int sums_stride(int tiles) {
  return tiles * kTileRows + 4;
}

__device__ inline float norm_factor(const Norm& norm, float squares) {
  return rsqrtf(__fdividef(squares, static_cast<float>(norm.width)) + norm.epsilon);
}

/// A warp's part of the squares of `Eights` times 8 rows, which the previous matmul left. Four lanes take a
/// row.
template <int Eights>
struct Squares {
  float sums[Eights] = {};

  __device__ void load(const Matmul& matmul, int first_row, int rows, int first_unit, int step) {
    const int lane = threadIdx.x % 32;
    const int units = matmul.matrix.units();
    const auto* from = reinterpret_cast<const float4*>(matmul.input_squares) + (first_row + lane / 4) * units;
    constexpr int kTogether = Eights == 1 ? 3 : 2;  // loads in flight
#pragma unroll 1
    for (int unit = first_unit + lane % 4 * step; unit < units; unit += 4 * kTogether * step) {
      float4 parts[Eights][kTogether];
#pragma unroll
      for (int i = 0; i < Eights * kTogether; ++i) {
        const int own = unit + i % kTogether * 4 * step;
        const bool wanted = i / kTogether * 8 + lane / 4 < rows && own < units;
        parts[i / kTogether][i % kTogether] = wanted ? from[i / kTogether * 8 * units + own] : float4{};
      }
#pragma unroll
      for (int i = 0; i < Eights * kTogether; ++i) {
        const float4& part = parts[i / kTogether][i % kTogether];
        sums[i / kTogether] += (part.x + part.y) + (part.z + part.w);
      }
    }
  }

  __device__ void store(float* to, int stride, int rows) const {
#pragma unroll
    for (int eight = 0; eight < Eights; ++eight) {
      const float sum = lane_sum<4>(sums[eight]);
      if (const int row = 8 * eight + threadIdx.x % 32 / 4; row < rows && threadIdx.x % 4 == 0)
        to[row * stride] = sum;
    }
  }
};

/// The same for a single row. Where their order is free and they are few enough, a thread takes two and waits
/// for them only after the main loop.
struct SingleSquares {
  float2 parts{};

  __device__ void load(const Matmul& matmul, int first_row, int rows, int first_unit, int step) {
    const int pairs = matmul.matrix.columns / (2 * kTileRows);
    if (matmul.matrix.fixed_splits > 0 || pairs > blockDim.x) {
      Squares<1> in_order;
      in_order.load(matmul, first_row, rows, first_unit, step);
      parts.x = in_order.sums[0];
    } else if (threadIdx.x < pairs) {
      parts = reinterpret_cast<const float2*>(matmul.input_squares)[threadIdx.x];
    }
  }

  __device__ void store(float* to, int /*stride*/, int /*rows*/) const {
    const float sum = lane_sum(parts.x + parts.y);
    if (threadIdx.x % 32 == 0) *to = sum;
  }
};

/// `Count` neighbouring values, which one instruction moves.
template <class T, int Count>
struct alignas(Count * sizeof(T)) Neighbours {
  T at[Count];

  __device__ static Neighbours& in(T* values) { return *reinterpret_cast<Neighbours*>(values); }
  __device__ static Neighbours in(const T* values) { return *reinterpret_cast<const Neighbours*>(values); }
};

/// One thread's `Each` columns of the output. What it needs is loaded early, so that the end of the kernel
/// does not wait for memory.
template <int Tiles, int Each>
class OutputColumns {
 public:
  __device__ OutputColumns(const Matmul& matmul, const float* bias, int first_tile, int first_row, int rows,
                           int stride)
      : matmul_(matmul),
        column_(first_tile * kTileRows + place()),
        first_row_(first_row),
        rows_(rows),
        stride_(stride) {
    if (bias != nullptr) bias_ = Floats::in(bias + place());
    if (matmul.squares != nullptr) norm_weight_ = Floats::in(matmul.output.norm.weight + column_);
  }

  __device__ void load_residual(int row = threadIdx.x / kThreads) {
    if (matmul_.output.residual.f32 != nullptr && row < rows_)
      residual_ = Floats::in(matmul_.output.residual.f32 + index(row));
  }

  __device__ void load_routed_factor() {
    if (matmul_.routed_factors != nullptr) factor_ = __ldcg(matmul_.routed_factors + first_row_);
  }

  /// A warp of a sum of experts puts its expert's bias, a column a lane, and its weight after its partial
  /// sums.
  __device__ static void leave_expert(float* partials, float bias, float weight) {
    partials[kExpertBiasAt + threadIdx.x % 32] = bias;
    if (threadIdx.x % 32 == 0) partials[kExpertWeightAt] = weight;
  }

  /// For a sum of experts, with the roundings that it has in a step of several rows.
  __device__ void write_rounded_experts(const std::byte* rings, int ring_bytes) const {
    if (threadIdx.x >= 32) return;
    const int splits = matmul_.matrix.fixed_splits;
    Floats total{};
#pragma unroll 4
    for (int rank = 0; rank < matmul_.routing.chosen; ++rank) {
      const auto* first = reinterpret_cast<const float*>(rings + rank * splits * ring_bytes);
      float sum = first[place()];
#pragma unroll 1
      for (int split = 1; split < splits; ++split) sum += first[split * ring_bytes / 4 + place()];
      const float result = (sum + first[kExpertBiasAt + place()]) * first[kExpertWeightAt];
      total.at[0] += split_pair(make_pair(result, 0)).x;
    }
    write_sums(total, residual_, threadIdx.x / kThreads);
  }

  /// `addend` is the team's part of it.
  template <bool Adds>
  __device__ void write(const std::byte* rings, int ring_bytes, const Bf16* addend) {
    const int row_step = blockDim.x / kThreads;
    // A warp may have several rows, and stays together for the shuffles.
#pragma unroll 1
    for (int row = threadIdx.x / kThreads; __any_sync(kWholeWarp, row < rows_); row += row_step) {
      const Floats residual = residual_;
      load_residual(row + row_step);
      const int summed = min(row, rows_ - 1);
      const Floats x =
          sum_of_warps<Adds>(rings + summed * sums_stride(Tiles) * sizeof(float), ring_bytes, summed, addend);
      matmul_.gated ? write_gated(x, row) : write_sums(x, residual, row);
    }
  }

 private:
  using Floats = Neighbours<float, Each>;
  using Halves = Neighbours<Bf16, Each>;
  static constexpr int kThreads = Tiles * kTileRows / Each;  // of a row
  static constexpr int kExpertBiasAt = sums_stride(Tiles);
  static constexpr int kExpertWeightAt = kExpertBiasAt + 32;

  __device__ static int place() {
    return threadIdx.x % kThreads * Each;
  }

  __device__ uint64_t index(int row) const {
    return uint64_t{static_cast<uint32_t>(first_row_ + row)} * stride_ + column_;
  }

  /// Also finishes the norm that the previous matmul began, and adds the bias.
  template <bool Adds>
  __device__ Floats sum_of_warps(const std::byte* partials, int ring_bytes, int row,
                                 const Bf16* addend) const {
    Floats sums{};
    float squares = 0;
#pragma unroll 4
    for (int warp = 0; warp < blockDim.x / 32; ++warp) {
      const auto* own = reinterpret_cast<const float*>(partials + warp * ring_bytes);
      const Floats part = Floats::in(own + place());
#pragma unroll
      for (int i = 0; i < Each; ++i) sums.at[i] += part.at[i];
      squares += own[Tiles * kTileRows];
    }
    if constexpr (Adds) {
      const Halves added = Halves::in(addend + row * Tiles * kTileRows + place());
#pragma unroll
      for (int i = 0; i < Each; ++i) sums.at[i] += split_pair(added.at[i]).x;
    }
    float factor = factor_;
    if (matmul_.input_squares != nullptr) {
      factor = norm_factor(matmul_.input_norm, squares);
      if (matmul_.factors != nullptr && column_ == 0) matmul_.factors[first_row_ + row] = factor;
    }
#pragma unroll
    for (int i = 0; i < Each; ++i) sums.at[i] = fmaf(sums.at[i], factor, bias_.at[i]);
    return sums;
  }

  __device__ void write_gated(const Floats& x, int row) const {
    Halves results;
    if (matmul_.activation == Activation::relu) {
#pragma unroll
      for (int i = 0; i < Each; ++i) results.at[i] = make_pair(squared_relu(x.at[i]), 0);
      if (row < rows_) Halves::in(matmul_.output.bf16 + index(row)) = results;
      return;
    }
    const GatedActivation activated(matmul_.activation, matmul_.limit);
#pragma unroll
    for (int i = 0; i < Each; ++i)
      results.at[i] = make_pair(activated(x.at[i], __shfl_xor_sync(kWholeWarp, x.at[i], 8 / Each)), 0);
    if (row < rows_ && column_ % 16 < 8)
      Halves::in(matmul_.output.bf16 + index(row) / 16 * 8 + column_ % 8) = results;
  }

  __device__ void write_sums(Floats x, const Floats& residual, int row) const {
    const RowOutput& out = matmul_.output;
    Halves results;
    float squares[Each];
#pragma unroll
    for (int i = 0; i < Each; ++i) {
      x.at[i] = (soft_capped(x.at[i], out.soft_cap) + residual.at[i]) * out.scale;
      results.at[i] = make_pair(matmul_.squares != nullptr ? x.at[i] * norm_weight_.at[i] : x.at[i], 0);
      squares[i] = x.at[i] * x.at[i];
    }
    if (row < rows_ && out.f32 != nullptr) Floats::in(out.f32 + index(row)) = x;
    if (row < rows_ && out.bf16 != nullptr) Halves::in(out.bf16 + index(row)) = results;
    if (matmul_.squares == nullptr) return;
    if constexpr (Each == 4) squares[0] = (squares[0] + squares[1]) + (squares[2] + squares[3]);
    const float of_tile = pairwise_sum<16 / Each>(squares[0]);
    if (row < rows_ && column_ % 16 == 0) matmul_.squares[index(row) / 16] = of_tile;
  }

  const Matmul& matmul_;
  uint32_t column_;
  int first_row_;
  int rows_;
  uint32_t stride_;
  float factor_ = 1;
  Floats bias_{};
  Floats norm_weight_{};
  Floats residual_{};
};

}  // namespace ingot::cuda
