// The gated delta recurrence of a long segment, a chunk of tokens at a time, on the tensor cores. With G the
// running sum of the log decays in a chunk, b the strengths, and S the state before it:
//
//     L[i, j] = b[i] * exp(G[i] - G[j]) * k[i].k[j]  for j < i       T = (I + L)^-1 * diag(b)
//     M[i, j] = exp(G[i] - G[j]) * q[i].k[j]         for j <= i
//     U = T (V - exp(G) K S)      result = exp(G) Q S + M U      S' = exp(G[last]) S + K^T exp(G[last] - G) U
//
// T and M do not depend on S, so one kernel finds them for all chunks at once. The other walks a segment.
// The operands are f16: all are bounded by 1 or by the values, and bf16's rounding would show in the results.
#include "device/cuda/kernels/delta.hpp"
#include "device/cuda/kernels/f16.cuh"
#include "device/cuda/kernels/flash.cuh"

namespace ingot::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kWarps = kThreads / 32;
constexpr int kTokens = kDeltaChunkTokens;
static_assert(kTokens == 32);

__device__ float* scratch_row(const Delta& delta, int row) {
  return delta.scratch + int64_t{row} * delta.scratch_stride();
}

/// Of the convolved channels. The keys lie `key_heads * key_size` further on.
__device__ int query_channel(const DeltaShape& sizes, int head) {
  return head / (sizes.value_heads / sizes.key_heads) * sizes.key_size;
}

/// A warp takes one head of one chunk.
template <int KeySize>
__global__ void __launch_bounds__(kThreads)
    solve_kernel(const __grid_constant__ Delta delta, DeltaWork work) {
  __shared__ __align__(16) float all_lower[kWarps][kTokens][kTokens + 8];  // L
  let_next_start();
  const DeltaChunk chunk = work.chunks[blockIdx.x];
  const int head = blockIdx.y * kWarps + threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  auto& lower = all_lower[threadIdx.x / 32];
  const auto row_of = [&](int token) {
    return scratch_row(delta, chunk.first_row + min(token, chunk.rows - 1));
  };
  await_previous();
  if (head >= delta.sizes.value_heads) return;
  auto& gates = reinterpret_cast<DeltaGates*>(row_of(lane) + delta.sizes.channels())[head];
  const DeltaGates own = lane < chunk.rows ? gates : DeltaGates{};

  // Any order of the channels will do if both operands have the same, so each lane feeds 16 bytes of a row.
  float key_keys[2][4][4] = {};
  float query_keys[2][4][4] = {};
#pragma unroll
  for (int channel = 0; channel < KeySize; channel += 32) {
    uint4 queries[4];
    uint4 keys[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const F16* from = reinterpret_cast<const F16*>(row_of(8 * i + lane / 4)) +
                        query_channel(delta.sizes, head) + channel + lane % 4 * 8;
      queries[i] = *reinterpret_cast<const uint4*>(from);
      keys[i] = *reinterpret_cast<const uint4*>(from + delta.sizes.key_heads * KeySize);
    }
    const auto times_keys = [&](const uint4(&rows)[4], float(&sums)[2][4][4]) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int m = i / 4;
        const int n = i % 4;
        if (n > 2 * m + 1) continue;
        const uint4 upper = rows[2 * m];
        const uint4 under = rows[2 * m + 1];
        multiply_add_f16(sums[m][n], {upper.x, under.x, upper.y, under.y}, keys[n].x, keys[n].y);
        multiply_add_f16(sums[m][n], {upper.z, under.z, upper.w, under.w}, keys[n].z, keys[n].w);
      }
    };
    times_keys(keys, key_keys);
    times_keys(queries, query_keys);
  }

  float running = fmaxf(own.log_decay, -100);  // G. The bound keeps its differences exact enough.
#pragma unroll
  for (int step = 1; step < kTokens; step *= 2) {
    const float earlier = __shfl_up_sync(kWholeWarp, running, step);
    if (lane >= step) running += earlier;
  }
  const float whole = __shfl_sync(kWholeWarp, running, kTokens - 1);
  if (lane < chunk.rows) gates = {.decay = __expf(running), .later_decay = __expf(whole - running)};

  const auto lines_of = [&](int token) {
    return reinterpret_cast<F16*>(row_of(token) + delta.solved_column()) + head * 2 * kTokens;
  };
#pragma unroll
  for (int eight = 0; eight < 4; ++eight) {
    const int i = 8 * eight + lane / 4;
    const float here = __shfl_sync(kWholeWarp, running, i);
    const float strength = __shfl_sync(kWholeWarp, own.strength, i);
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const int j = 8 * n + lane % 4 * 2;
      const float first = __expf(here - __shfl_sync(kWholeWarp, running, j));
      const float second = __expf(here - __shfl_sync(kWholeWarp, running, j + 1));
      const float* kk = key_keys[eight / 2][n] + eight % 2 * 2;
      const float* qk = query_keys[eight / 2][n] + eight % 2 * 2;
      *reinterpret_cast<float2*>(&lower[i][j]) = {strength * first * kk[0], strength * second * kk[1]};
      if (i < chunk.rows) {
        *reinterpret_cast<uint32_t*>(lines_of(i) + kTokens + j) =
            make_f16_pair(j <= i ? first * qk[0] : 0, j < i ? second * qk[1] : 0);
      }
    }
  }
  __syncwarp();
  float column[kTokens];  // Lane j finds column j of T by forward substitution.
#pragma unroll
  for (int i = 0; i < kTokens; ++i) {
    column[i] = i == lane ? own.strength : 0;
#pragma unroll
    for (int j = 0; j < i; ++j) column[i] = fmaf(-lower[i][j], column[j], column[i]);
    if (i < chunk.rows) lines_of(i)[lane] = make_f16_pair(column[i], 0);
  }
}

/// What a block needs of a chunk, in shared memory. Rows past the segment's end are zeros.
template <int KeySize>
struct ChunkLayout {
  static constexpr int kColumns = 16 * kWarps;
  static constexpr int kStages = 3;

  static constexpr int kKeysAt = kTokens * row_bytes(KeySize);  // after the queries
  static constexpr int kValuesAt = 2 * kKeysAt;
  static constexpr int kSolvedAt = kValuesAt + kTokens * row_bytes(kColumns);
  static constexpr int kGatesAt = kSolvedAt + kTokens * row_bytes(2 * kTokens);
  static constexpr int kBytes = kGatesAt + kTokens * sizeof(DeltaGates);
};

/// A warp's 16 columns of S. Everything is transposed, so that each matmul leaves its result in the
/// registers that the next one reads.
template <int KeySize>
struct StateColumns {
  using Layout = ChunkLayout<KeySize>;
  using ByToken = float[kTokens / 8][4];

  float state[KeySize / 8][4] = {};

  __device__ void advance(const std::byte* stage, int rows, ByToken& results) {
    const int lane = threadIdx.x % 32;
    const Shared base = shared_address(stage);
    const auto* gates = reinterpret_cast<const DeltaGates*>(stage + Layout::kGatesAt);
    const auto gates_of = [&](int n, int i) -> const DeltaGates& {
      return gates[8 * n + lane % 4 * 2 + i % 2];
    };
    ByToken changes = {};
#pragma unroll
    for (int step = 0; step < KeySize / 16; ++step) {
      const Fragment rounded = fragment_of(state, step);
#pragma unroll
      for (int n = 0; n < kTokens / 8; n += 2) {
        add_rows<KeySize>(changes, n, rounded, base + Layout::kKeysAt, step);
        add_rows<KeySize>(results, n, rounded, base, step);
      }
    }
#pragma unroll
    for (int n = 0; n < kTokens / 8; n += 2) {
      uint32_t values[4];
      load_fragments_transposed(values, base + Layout::kValuesAt +
                                            swizzled<Layout::kColumns>(8 * n + lane % 8 + lane / 16 * 8,
                                                                       threadIdx.x / 32 * 2 + lane / 8 % 2));
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float2 pair = split_f16_pair(values[i / 2]);
        const float decay = gates_of(n + i / 4, i).decay;
        changes[n + i / 4][i % 4] = fmaf(-decay, changes[n + i / 4][i % 4], i % 2 == 0 ? pair.x : pair.y);
        results[n + i / 4][i % 4] *= decay;
      }
    }
    ByToken updates = {};  // U
    add_triangle(updates, changes, base + Layout::kSolvedAt, 0);
    add_triangle(results, updates, base + Layout::kSolvedAt, kTokens / 16);

#pragma unroll
    for (int i = 0; i < kTokens / 2; ++i) updates[i / 4][i % 4] *= gates_of(i / 4, i).later_decay;
    const float decay = gates[rows - 1].decay;
#pragma unroll
    for (int i = 0; i < KeySize / 2; ++i) state[i / 4][i % 4] *= decay;
#pragma unroll
    for (int step = 0; step < kTokens / 16; ++step) {
      const Fragment rounded = fragment_of(updates, step);
#pragma unroll
      for (int n = 0; n < KeySize / 8; n += 2) {
        uint32_t keys[4];
        load_fragments_transposed(
            keys, base + Layout::kKeysAt + swizzled<KeySize>(16 * step + lane % 16, n + lane / 16));
        multiply_add_f16(state[n], rounded.pairs, keys[0], keys[1]);
        multiply_add_f16(state[n + 1], rounded.pairs, keys[2], keys[3]);
      }
    }
  }

 private:
  struct Fragment {
    uint32_t pairs[4];
  };

  /// Columns 16 * step and on of a result, as the next matmul's first operand.
  template <int Eights>
  __device__ static Fragment fragment_of(const float (&sums)[Eights][4], int step) {
    const float(&a)[4] = sums[2 * step];
    const float(&b)[4] = sums[2 * step + 1];
    return {{make_f16_pair(a[0], a[1]), make_f16_pair(a[2], a[3]), make_f16_pair(b[0], b[1]),
             make_f16_pair(b[2], b[3])}};
  }

  /// Adds the products with 16 tokens' rows, from 8 * n on, in their columns 16 * step and on.
  template <int Values>
  __device__ static void add_rows(ByToken& sums, int n, const Fragment& first, Shared rows, int step) {
    const int lane = threadIdx.x % 32;
    uint32_t second[4];
    load_fragments(second,
                   rows + swizzled<Values>(8 * n + lane % 8 + lane / 16 * 8, 2 * step + lane / 8 % 2));
    multiply_add_f16(sums[n], first.pairs, second[0], second[1]);
    multiply_add_f16(sums[n + 1], first.pairs, second[2], second[3]);
  }

  /// Adds T or M times `input`.
  __device__ static void add_triangle(ByToken& sums, const ByToken& input, Shared lines, int first_step) {
#pragma unroll
    for (int step = 0; step < kTokens / 16; ++step) {
      const Fragment rounded = fragment_of(input, step);
#pragma unroll
      for (int n = 2 * step; n < kTokens / 8; n += 2)
        add_rows<2 * kTokens>(sums, n, rounded, lines, first_step + step);
    }
  }
};

/// A block takes up to 64 columns of one head through one segment.
template <int KeySize>
__global__ void __launch_bounds__(kThreads) walk_kernel(const __grid_constant__ Delta delta, DeltaWork work) {
  using Layout = ChunkLayout<KeySize>;
  extern __shared__ __align__(128) std::byte shared[];
  let_next_start();
  const DeltaShape& sizes = delta.sizes;
  const DeltaSegment segment = work.chunked[blockIdx.z];
  const int head = blockIdx.y;
  const int lane = threadIdx.x % 32;
  const int skipped = blockIdx.x * Layout::kColumns;
  const int columns = min(sizes.value_size - skipped, Layout::kColumns);
  const bool active = threadIdx.x / 32 * 16 < columns;
  const int first_column = head * sizes.value_size + skipped;
  const int column = first_column + threadIdx.x / 32 * 16 + lane / 4;
  const auto stored = [&](StateId slot, int i) -> float2& {
    return *reinterpret_cast<float2*>(delta.states + slot * delta.state_floats() +
                                      (column + i % 2 * 8) * KeySize + i / 2 * 8 + lane % 4 * 2);
  };
  StateColumns<KeySize> own;
  if (active && segment.state_in != kFreshState) {
#pragma unroll
    for (int i = 0; i < KeySize / 4; ++i) {
      const float2 pair = stored(segment.state_in, i);
      own.state[i / 2][i % 2 * 2] = pair.x, own.state[i / 2][i % 2 * 2 + 1] = pair.y;
    }
  }

  // Four threads copy a token.
  const int token = threadIdx.x / 4;
  const int key_channels = sizes.key_heads * KeySize;
  const int queries = query_channel(sizes, head);
  const auto stage_of = [&](int first) {
    return shared + first / kTokens % Layout::kStages * Layout::kBytes;
  };
  const auto fetch = [&](int first) {
    if (first >= segment.rows) return end_copy_group();
    const bool real = first + token < segment.rows;
    const float* row = scratch_row(delta, segment.first_row + (real ? first + token : 0));
    const auto* convolved = reinterpret_cast<const F16*>(row);
    const Shared stage = shared_address(stage_of(first));
    const auto copy = [&]<int Values>(int at, const F16* from, int count) {
#pragma unroll
      for (int i = 0; i < Values / 8; i += 4) {
        const int piece = i + threadIdx.x % 4;
        if (8 * i < count)
          copy_async_or_zero(stage + at + swizzled<Values>(token, piece), from + 8 * piece, real);
      }
    };
    copy.template operator()<KeySize>(0, convolved + queries, KeySize);
    copy.template operator()<KeySize>(Layout::kKeysAt, convolved + key_channels + queries, KeySize);
    copy.template operator()<Layout::kColumns>(Layout::kValuesAt, convolved + 2 * key_channels + first_column,
                                               columns);
    copy.template operator()<2 * kTokens>(
        Layout::kSolvedAt, reinterpret_cast<const F16*>(row + delta.solved_column()) + head * 2 * kTokens,
        2 * kTokens);
    if (threadIdx.x % 4 == 0) {
      copy_async_or_zero(stage + Layout::kGatesAt + token * sizeof(DeltaGates),
                         row + sizes.channels() + 4 * head, real);
    }
    end_copy_group();
  };
  await_previous();
  for (int stage = 0; stage < Layout::kStages - 1; ++stage) fetch(stage * kTokens);
  for (int first = 0; first < segment.rows; first += kTokens) {
    await_copies<Layout::kStages - 2>();
    __syncthreads();
    fetch(first + (Layout::kStages - 1) * kTokens);
    if (!active) continue;
    const int rows = min(segment.rows - first, kTokens);
    float results[kTokens / 8][4] = {};
    own.advance(stage_of(first), rows, results);
    float* raw = scratch_row(delta, segment.first_row + first + lane % 4 * 2) + delta.raw_column() + column;
#pragma unroll
    for (int i = 0; i < kTokens / 2; ++i) {
      const int ahead = i / 4 * 8 + i % 2;
      if (lane % 4 * 2 + ahead < rows)
        raw[ahead * delta.scratch_stride() + i / 2 % 2 * 8] = results[i / 4][i % 4];
    }
  }
  if (!active) return;
#pragma unroll
  for (int i = 0; i < KeySize / 4; ++i)
    stored(segment.state_out, i) = {own.state[i / 2][i % 2 * 2], own.state[i / 2][i % 2 * 2 + 1]};
}

template <int KeySize>
void launch_chunks(const Queue& queue, const Delta& delta, const DeltaWork& work) {
  using Layout = ChunkLayout<KeySize>;
  const DeltaShape& sizes = delta.sizes;
  launch<solve_kernel<KeySize>>(queue, dim3(work.chunk_count, ceil_div(sizes.value_heads, kWarps)), kThreads,
                                0, delta, work);
  launch<walk_kernel<KeySize>>(
      queue, dim3(ceil_div(sizes.value_size, Layout::kColumns), sizes.value_heads, work.chunked_count),
      kThreads, Layout::kStages * Layout::kBytes, delta, work);
}

}  // namespace

void recur_in_chunks(const Queue& queue, const Delta& delta, const DeltaWork& work) {
  const int size = delta.sizes.key_size;
  (size == 32 ? launch_chunks<32> : size == 64 ? launch_chunks<64> : launch_chunks<128>)(queue, delta, work);
}

}  // namespace ingot::cuda
