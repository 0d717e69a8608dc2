// Attention among all patches of a picture: one kernel norms, rotates and pads the heads, the next attends.
#include "device/cuda/kernels/flash.cuh"
#include "device/cuda/kernels/tower.hpp"

namespace ingot::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kWarpRows = 32;
constexpr int kBlockRows = kThreads / 32 * kWarpRows;
constexpr int kKeys = 64;

/// A block takes a patch, a warp some of its heads, and a lane four channels. Of a query or a key those are
/// the two pairs that rotate at one frequency. They stay together, since scores do not depend on the order.
__global__ void __launch_bounds__(kThreads)
    prepare_patches_kernel(const __grid_constant__ PatchAttention attention, PatchGrid grid) {
  constexpr int kTogether = 4;  // heads in flight
  let_next_start();
  const int lane = threadIdx.x % 32;
  const int quarter = attention.head_size / 4;
  const bool real = lane < quarter;
  const int channels = attention.channels();
  const int64_t patch = blockIdx.x;
  const auto [column, row] = grid.place(blockIdx.x);
  const float2 by_row = cos_sin(static_cast<float>(row), real ? attention.row_frequencies[lane] : 0);
  const float2 by_column = cos_sin(static_cast<float>(column), real ? attention.column_frequencies[lane] : 0);
  const float2 first_rotation = attention.halves ? by_column : by_row;
  const float2 second_rotation = attention.halves ? by_row : by_column;
  await_previous();
#pragma unroll
  for (int kind = 0; kind < 3; ++kind) {
    const Norm& norm = attention.norms[kind];
    int at[4];
    float weights[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      at[i] = kind == 2 ? 4 * lane + i : lane + quarter * (attention.halves ? i : i / 2 + i % 2 * 2);
      weights[i] = real && norm.weight != nullptr ? norm.weight[at[i]] : 1;
    }
    for (int first = threadIdx.x / 32 * kTogether; first < attention.heads;
         first += kThreads / 32 * kTogether) {
      float heads[kTogether][4] = {};
#pragma unroll
      for (int i = 0; i < 4 * kTogether; ++i) {
        if (!real || first + i / 4 >= attention.heads) continue;
        const int index = (kind * attention.heads + first + i / 4) * attention.head_size + at[i % 4];
        heads[i / 4][i % 4] = value_at(attention.input, patch * attention.input_stride + index) +
                              (attention.bias != nullptr ? attention.bias[index] : 0);
      }
#pragma unroll
      for (int h = 0; h < kTogether; ++h) {
        float(&x)[4] = heads[h];
        if (norm.weight != nullptr) {
          const float squares = lane_sum(x[0] * x[0] + x[1] * x[1] + x[2] * x[2] + x[3] * x[3]);
          const float factor = rsqrtf(squares / static_cast<float>(norm.width) + norm.epsilon);
#pragma unroll
          for (int i = 0; i < 4; ++i) x[i] *= factor * weights[i];
        }
        const auto pair = [&](float a, float b, float2 rotation) {
          return kind == 2 ? make_pair(a, b)
                           : make_pair(a * rotation.x - b * rotation.y, b * rotation.x + a * rotation.y);
        };
        const int64_t line = int64_t{first + h} * gridDim.x + patch;
        const int64_t place = kind == 0 ? line : int64_t{attention.heads} * gridDim.x + 2 * line + kind - 1;
        if (first + h < attention.heads && 4 * lane < channels) {
          reinterpret_cast<uint2*>(attention.prepared + place * channels)[lane] = {
              pair(x[0], x[1], first_rotation), pair(x[2], x[3], second_rotation)};
        }
      }
    }
  }
}

template <int Channels>
struct PatchLayout {
  static constexpr int kStagesAt = kBlockRows * row_bytes(Channels);  // after the queries
  static constexpr int kStageBytes = kKeys * row_bytes(2 * Channels);
  static constexpr int kBytes = kStagesAt + 2 * kStageBytes;
};

/// A block takes one head of some patches through all keys.
template <int Channels>
__global__ void __launch_bounds__(kThreads, 2)
    attend_patches_kernel(const __grid_constant__ PatchAttention attention, int patches) {
  using Layout = PatchLayout<Channels>;
  extern __shared__ __align__(128) std::byte shared[];
  let_next_start();
  const Shared base = shared_address(shared);
  const int64_t head = blockIdx.y;
  const int first_row = blockIdx.x * kBlockRows;
  const int warp_row = threadIdx.x / 32 * kWarpRows;
  const Bf16* entries = attention.prepared + (attention.heads + 2 * head) * patches * Channels;
  const auto stage_of = [&](int key) {
    return base + Layout::kStagesAt + key / kKeys % 2 * Layout::kStageBytes;
  };
  const auto fetch = [&](int key) {
    fetch_rows<2 * Channels, kKeys, kThreads>(stage_of(key), entries + int64_t{key} * 2 * Channels,
                                              2 * Channels, patches - key);
    end_copy_group();
  };
  await_previous();
  fetch_rows<Channels, kBlockRows, kThreads>(
      base, attention.prepared + (head * patches + first_row) * Channels, Channels, patches - first_row);
  fetch(0);

  Softmax<Channels, kWarpRows / 16> softmax(0);
  for (int key = 0; key < patches; key += kKeys) {
    await_copies<0>();
    __syncthreads();
    if (key + kKeys < patches) fetch(key + kKeys);
    softmax.template attend<kKeys>(base + warp_row * row_bytes(Channels), stage_of(key), attention.scale,
                                   key + kKeys > patches,
                                   [&](int /*query*/, int k) { return key + k < patches; });
  }
  softmax.write(
      patches - first_row - warp_row, attention.head_size,
      [](float /*largest*/, float total) { return 1 / total; },
      [&](int row, int channel, float first, float second) {
        Bf16* to = attention.output + int64_t{first_row + warp_row + row} * attention.output_stride;
        *reinterpret_cast<uint32_t*>(to + head * attention.head_size + channel) = make_pair(first, second);
      });
}

template <int Channels>
void launch_attention(const Queue& queue, const PatchAttention& attention, int patches) {
  launch<attend_patches_kernel<Channels>>(queue, dim3(ceil_div(patches, kBlockRows), attention.heads),
                                          kThreads, PatchLayout<Channels>::kBytes, attention, patches);
}

}  // namespace

void attend_patches(const Queue& queue, const PatchAttention& attention, const PatchGrid& grid) {
  launch<prepare_patches_kernel>(queue, grid.patches(), kThreads, 0, attention, grid);
  const int channels = attention.channels();
  (channels == 64   ? launch_attention<64>
   : channels == 80 ? launch_attention<80>
                    : launch_attention<kLargestPatchHead>)(queue, attention, grid.patches());
}

}  // namespace ingot::cuda
