// Takes a warpgroup's sums to the output of a `Gemm`.
#pragma once

#include "device/cuda/kernels/gemm_task.cuh"

namespace ingot::cuda {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/// For each eight input rows: two of them with the tile's row l / 4, then with the row eight below.
using GemmSums = float[kGemmInputRows / 2];

class GemmResults {
 public:
  /// `tile` is the warp's, and `area` its warpgroup's.
  __device__ GemmResults(const Gemm& gemm, const GemmTask& task, int count, int tile, std::byte* area)
      : gemm_(gemm), task_(task), count_(count), tile_(tile), area_(area) {}

  /// The sums fall short by a power of two, so this rounds as it does in `matmul.cu`.
  __device__ void add_addend(GemmSums& sums, float shortfall) const {
    const Bf16* column = gemm_.addend + task_.first_output + tile_ * kTileRows + threadIdx.x % 32 / 4;
    const int64_t stride = gemm_.matrix.rows + gemm_.skipped;
#pragma unroll
    for (int i = 0; i < kGemmInputRows / 2; ++i) {
      if (i % 16 == 0 && 2 * i >= count_) return;
      const int own = min(line(0, i / 4) + i % 2, count_ - 1);
      sums[i] =
          fmaf(split_pair(column[task_.output_rows[own] * stride + i / 2 % 2 * 8]).x, 1 / shortfall, sums[i]);
    }
  }

  /// `scales` are those of the lane's two matrix rows.
  template <bool Fp8>
  __device__ void write(const GemmSums& sums, const float (&scales)[2]) const {
    float bias[2] = {};
    if (gemm_.bias != nullptr) {
      const float* own = gemm_.bias + task_.matrix_row + tile_ * kTileRows + threadIdx.x % 32 / 4;
      bias[0] = own[0], bias[1] = own[8];
    }
#pragma unroll
    for (int first = 0; first < kGemmInputRows; first += kGemmRowStep) {
      if (first >= count_) return;
      Values values;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        float2 scale{scales[i % 2], scales[i % 2]};
        if constexpr (Fp8) {
          const uint32_t pair = *reinterpret_cast<const uint16_t*>(task_.exponents + line(first, i / 2));
          scale = {scale.x * __uint_as_float(pair % 256 << 23), scale.y * __uint_as_float(pair / 256 << 23)};
        }
        if (gemm_.factors != nullptr) {
          const float2 factors = *reinterpret_cast<const float2*>(task_.factors + line(first, i / 2));
          scale = {scale.x * factors.x, scale.y * factors.y};
        }
        values[i / 2][i % 2] = {fmaf(sums[first / 2 + 2 * i], scale.x, bias[i % 2]),
                                fmaf(sums[first / 2 + 2 * i + 1], scale.y, bias[i % 2])};
      }
      if (gemm_.f32 != nullptr) {
        write_f32(first, values);
      } else if (gemm_.gated && gemm_.activation != Activation::relu) {
        write_gated(first, values);
      } else {
        if (gemm_.gated) square(values);
        write_bf16(first, values);
      }
    }
  }

 private:
  using Values = float2[kGemmRowStep / 8][2];

  /// The first of the lane's two input rows in an eight.
  __device__ static int line(int first, int eight) {
    return first + 8 * eight + threadIdx.x % 4 * 2;
  }

  __device__ static void square(Values& values) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float2& value = values[i / 2][i % 2];
      value = {squared_relu(value.x), squared_relu(value.y)};
    }
  }

  __device__ void write_f32(int first, const Values& values) const {
    float* column = gemm_.f32 + task_.first_output + tile_ * kTileRows + threadIdx.x % 32 / 4;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int own = line(first, i / 2) + i % 2;
      float* to = column + int64_t{task_.output_rows[own]} * gemm_.matrix.rows;
      if (own >= count_) continue;
#pragma unroll
      for (int half = 0; half < 2; ++half)
        to[8 * half] =
            soft_capped(i % 2 == 0 ? values[i / 2][half].x : values[i / 2][half].y, gemm_.soft_cap);
    }
  }

  __device__ void write_gated(int first, const Values& values) const {
    const GatedActivation activated(gemm_.activation, gemm_.limit);
    uint32_t pairs[1][4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto& [gate, up] = values[i];
      pairs[0][i] = make_pair(activated(gate.x, up.x), activated(gate.y, up.y));
    }
    write_pairs(first, pairs);
  }

  __device__ void write_bf16(int first, const Values& values) const {
    uint32_t pairs[2][4];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float2 factors = gemm_.scatters()
                                 ? *reinterpret_cast<const float2*>(task_.factors + line(first, i / 2))
                                 : float2{1, 1};
      const float2 value = values[i / 2][i % 2];
      pairs[i % 2][i / 2] = make_pair(value.x * factors.x, value.y * factors.y);
    }
    write_pairs(first, pairs);
  }

  /// Each warp has `Pieces` times 8 columns of the output.
  template <int Pieces>
  __device__ void write_pairs(int first, const uint32_t (&pairs)[Pieces][4]) const {
    constexpr int kLinePieces = 4 * Pieces;
    const int barrier = 2 + tile_ / 4;
    const int thread = threadIdx.x % kWarpgroupThreads;
    sync_at(barrier, kWarpgroupThreads);
#pragma unroll
    for (int i = 0; i < Pieces; ++i) {
      store_fragments_transposed(
          shared_address(area_) + thread % 32 * kResultLineBytes + (tile_ % 4 * Pieces + i) * 16, pairs[i]);
    }
    sync_at(barrier, kWarpgroupThreads);
    const int stride = gemm_.outputs() * Pieces / 2 + gemm_.skipped;
    const int piece = thread % kLinePieces;
    Bf16* column = gemm_.bf16 + (task_.first_output + tile_ / 4 * kWarpgroupRows) * Pieces / 2 + 8 * piece;
#pragma unroll
    for (int i = 0; i < Pieces; ++i) {
      const int own = (i * kWarpgroupThreads + thread) / kLinePieces;
      const uint4 bytes = reinterpret_cast<const uint4*>(area_ + own * kResultLineBytes)[piece];
      Bf16* to = column + int64_t{task_.output_rows[first + own]} * stride;
      if (first + own < count_) *reinterpret_cast<uint4*>(to) = bytes;
    }
  }

  const Gemm& gemm_;
  const GemmTask& task_;
  int count_;
  int tile_;
  std::byte* area_;
};

#endif

}  // namespace ingot::cuda
