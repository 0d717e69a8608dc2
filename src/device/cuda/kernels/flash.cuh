// What prefill and decode attention share: tiles of the cache in shared memory, and the online softmax over
// them on tensor cores.
#pragma once

#include <algorithm>

#include "device/cuda/kernels/attention.hpp"
#include "device/cuda/kernels/primitives.cuh"

namespace ingot::cuda {

/// What a row of bf16 values takes in shared memory. One that is not whole lines of 128 bytes is padded.
constexpr int row_bytes(int values) {
  return values * 2 + (values % 64 == 0 ? 0 : 16);
}

/// The offset of a 16-byte piece in an array of such rows. The same piece of eight consecutive rows falls in
/// eight different banks.
template <int Values>
__device__ int swizzled(int row, int piece) {
  return row * row_bytes(Values) + (Values % 64 == 0 ? (piece & ~7) | ((piece ^ row) & 7) : piece) * 16;
}

/// A block starts copying `Rows` rows. Those from `rows` on become zeros.
template <int Values, int Rows, int Threads>
__device__ void fetch_rows(Shared to, const Bf16* from, int stride, int rows) {
  constexpr int kRowPieces = Values / 8;
  constexpr int kLanes = kRowPieces % 8 == 0 ? 8 : kRowPieces % 4 == 0 ? 4 : 2;  // that share a row
#pragma unroll
  for (int first = 0; first < Rows; first += Threads / kLanes) {
    const int row = first + threadIdx.x / kLanes;
    const Bf16* line = from + min(row, rows - 1) * stride;
#pragma unroll
    for (int i = 0; i < kRowPieces; i += kLanes) {
      const int piece = i + threadIdx.x % kLanes;
      copy_async_or_zero(to + swizzled<Values>(row, piece), line + 8 * piece, row < rows);
    }
  }
}

/// The tokens of a tile that some query sees. The rest become zeros, since a stale NaN would survive its
/// weight of zero.
struct Seen {
  int first;
  int end;

  __device__ bool has(int token) const { return token >= first && token < end; }
};

/// Eight values of an int8 cache.
__device__ inline uint4 widened(uint2 codes, uint32_t scale) {
  const auto pair = [&](uint32_t word, uint32_t bytes) {
    return pair_fma(pair_from_bytes(__byte_perm(word, 0, bytes)), scale * 0x10001, 0);
  };
  return {pair(codes.x, 0x0100), pair(codes.x, 0x0302), pair(codes.y, 0x0100), pair(codes.y, 0x0302)};
}

/// `Keys` tokens of one head, moved by `Threads` threads.
template <int Channels, int Keys, bool Int8, int Threads>
struct CacheTile {
  static constexpr int kRowValues = 2 * Channels;
  static constexpr int kBytes = Keys * kRowValues * 2;  // as bf16
  static constexpr int kCodeBytes = Keys * kRowValues;
  static constexpr int kScaleBytes = kCodeBytes / kInt8Group * 2;
  static constexpr int kFetchedBytes = Int8 ? kCodeBytes + kScaleBytes : kBytes;

  /// Starts copying the tokens from `token` of a page on. An int8 tile then needs `widen`. A lone warp, which
  /// is decoding, needs only the `half` of the values that its `Softmax` takes.
  __device__ static void fetch(Shared to, const std::byte* page_head, int token, Seen seen, int half = 0) {
    const int thread = threadIdx.x % Threads;
    if constexpr (Int8) {
      const std::byte* codes = page_head + token * kRowValues;
      const std::byte* scales = page_head + kPageTokens * kRowValues + token * (kScaleBytes / Keys);
#pragma unroll
      for (int i = 0; i < kCodeBytes; i += 16 * Threads)
        copy_async(to + i + 16 * thread, codes + i + 16 * thread);
      for (int i = 16 * thread; i < kScaleBytes; i += 16 * Threads)
        copy_async(to + kCodeBytes + i, scales + i);
    } else {
      constexpr int kRowPieces = kRowValues / 8;
      const std::byte* from = page_head + token * kRowValues * 2 + 16 * thread;
#pragma unroll
      for (int i = 0; i < Keys * kRowPieces; i += Threads) {
        const int row = i / kRowPieces + thread / kRowPieces;
        const int piece = i % kRowPieces + thread % kRowPieces;
        const Shared place = to + swizzled<kRowValues>(row, piece);
        if constexpr (Threads == 32) {
          const int channel = i % kRowPieces * 8 - Channels;  // of the values, where this round begins
          if (Channels > kWidestOutput && channel >= 0 && channel / kWidestOutput != half) continue;
          stream_async_or_zero(place, from + 16 * i, seen.has(row));
        } else {
          copy_async_or_zero(place, from + 16 * i, seen.has(row));
        }
      }
    }
  }

  /// Has L2 fetch a bf16 tile.
  __device__ static void ask_for(const std::byte* page_head, int token) {
    const std::byte* from = page_head + token * kRowValues * 2 + threadIdx.x % Threads * 128;
#pragma unroll
    for (int i = 0; i < kBytes; i += 128 * Threads) prefetch_to_l2(from + i);
  }

  __device__ static void widen(const std::byte* fetched, std::byte* tile, Seen seen) {
    constexpr int kRowPieces = kRowValues / 8;
    const int thread = threadIdx.x % Threads;
#pragma unroll
    for (int i = 0; i < Keys * kRowPieces; i += Threads) {
      const int row = i / kRowPieces + thread / kRowPieces;
      const int piece = i % kRowPieces + thread % kRowPieces;
      const uint2 codes = reinterpret_cast<const uint2*>(fetched)[i + thread];
      const uint32_t stored = reinterpret_cast<const Bf16*>(fetched + kCodeBytes)[i / 4 + thread / 4];
      *reinterpret_cast<uint4*>(tile + swizzled<kRowValues>(row, piece)) =
          widened(codes, seen.has(row) ? stored : 0);
    }
  }
};

/// What a head's output is multiplied by at the end.
__device__ inline float final_factor(const Attention& attention, int head, float largest, float total) {
  return __fdividef(
      1, attention.sinks != nullptr ? total + fast_exp2(attention.sinks[head] * kLog2E - largest) : total);
}

__device__ inline const Bf16* gates_of(const Attention& attention, int64_t row) {
  return attention.input + row * attention.input_stride + attention.gate_column;
}

/// That factor for two channels, with their pair of gates.
__device__ inline float2 gated_factors(uint32_t gates, float factor) {
  const float2 gate = split_pair(gates);
  return {factor * sigmoid(gate.x), factor * sigmoid(gate.y)};
}

/// Writes a lane's two channels of each eight from `first_channel` on, as the tensor cores leave them for its
/// row `half`.
template <int Count>
__device__ void write_head(const Attention& attention, int64_t row, int head, int first_channel,
                           const float (&sums)[Count], int half, float factor) {
  constexpr int kTogether = std::min(Count / 4, 8);  // gates in flight
  first_channel += threadIdx.x % 4 * 2;
  const int column = head * attention.value_size + first_channel;
  const auto* gates = reinterpret_cast<const uint32_t*>(gates_of(attention, row) + column);
  auto* to = reinterpret_cast<uint32_t*>(attention.output + row * attention.output_stride + column);
  const auto real = [&](int eight) { return first_channel + 8 * eight < attention.value_size; };
#pragma unroll
  for (int first = 0; first < Count / 4; first += kTogether) {
    float2 factors[kTogether];
#pragma unroll
    for (float2& pair : factors) pair = {factor, factor};
    if (attention.gate_column != 0) {
#pragma unroll
      for (int i = 0; i < kTogether; ++i)
        factors[i] = gated_factors(real(first + i) ? gates[4 * (first + i)] : 0, factor);
    }
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const int at = 4 * (first + i) + 2 * half;
      if (real(first + i))
        to[4 * (first + i)] = make_pair(sums[at] * factors[i].x, sums[at + 1] * factors[i].y);
    }
  }
}

/// Stands in for the largest score until a key has been seen. It is finite, so that no NaN arises.
constexpr float kNoScore = -1e30F;

/// A warp's running attention for `Sixteens` times 16 queries. Index `half` is the lane's row l / 4 or the
/// one eight below.
template <int Channels, int Sixteens>
struct Softmax {
  static constexpr int kOutputs = std::min(Channels, kWidestOutput);

  int first_channel;                             // of the output
  float output[Sixteens][kOutputs / 8][4] = {};  // not yet divided by the total
  float largest[Sixteens][2];                    // scaled score
  float total[Sixteens][2] = {};                 // of this lane's weights only

  __device__ explicit Softmax(int first) : first_channel(Channels > kOutputs ? first : 0) {
#pragma unroll
    for (auto& rows : largest) rows[0] = rows[1] = kNoScore;
  }

  /// Takes in a tile. If `masked`, `visible(query, key)` is asked, with indices into the two tiles.
  template <int Keys, class Visible>
  __device__ void attend(Shared queries, Shared tile, float scale, bool masked, Visible visible) {
    const int lane = threadIdx.x % 32;
    float scores[Sixteens][Keys / 8][4] = {};
    score(queries, tile, scores);
    if (masked) {
#pragma unroll
      for (int i = 0; i < Sixteens * Keys / 2; ++i) {
        const int m = i / (Keys / 2);
        const int n = i / 4 % (Keys / 8);
        if (!visible(16 * m + lane / 4 + i / 2 % 2 * 8, 8 * n + lane % 4 * 2 + i % 2))
          scores[m][n][i % 4] = -INFINITY;
      }
    }
#pragma unroll
    for (int i = 0; i < 2 * Sixteens; ++i) weigh(scores[i / 2], i / 2, i % 2, scale);
    accumulate(tile + first_channel * 2, scores);
  }

  /// Calls `write(row, channel, first, second)` for each two channels of the results, which are multiplied by
  /// their row's `factor_of(largest, total)`.
  template <class FactorOf, class Write>
  __device__ void write(int rows, int head_size, FactorOf factor_of, Write write) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < 2 * Sixteens; ++i) {
      const int row = 8 * i + lane / 4;
      const float factor = factor_of(largest[i / 2][i % 2], lane_sum<4>(total[i / 2][i % 2]));
#pragma unroll
      for (int eight = 0; eight < kOutputs / 8; ++eight) {
        const int channel = first_channel + 8 * eight + lane % 4 * 2;
        const float(&values)[4] = output[i / 2][eight];
        if (row < rows && channel < head_size)
          write(row, channel, values[i % 2 * 2] * factor, values[i % 2 * 2 + 1] * factor);
      }
    }
  }

 private:
  template <int Eights>
  __device__ static void score(Shared queries, Shared tile, float (&scores)[Sixteens][Eights][4]) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int piece = 0; piece < Channels / 8; piece += 2) {
      uint32_t query[Sixteens][4];
#pragma unroll
      for (int m = 0; m < Sixteens; ++m) {
        load_fragments(query[m], queries + swizzled<Channels>(lane % 16, piece | lane / 16) +
                                     m * 16 * row_bytes(Channels));
      }
#pragma unroll
      for (int n = 0; n < Eights; n += 2) {
        uint32_t key[4];
        load_fragments(key, tile + swizzled<2 * Channels>(lane % 8 + lane / 16 * 8, piece | lane / 8 % 2) +
                                n * 8 * row_bytes(2 * Channels));
#pragma unroll
        for (int m = 0; m < Sixteens; ++m) {
          multiply_add(scores[m][n], query[m], key[0], key[1]);
          multiply_add(scores[m][n + 1], query[m], key[2], key[3]);
        }
      }
    }
  }

  /// Turns one row's scores into weights, and rescales what came before.
  template <int Eights>
  __device__ void weigh(float (&scores)[Eights][4], int m, int half, float scale) {
    float best = -INFINITY;
#pragma unroll
    for (auto& eight : scores) best = fmaxf(best, fmaxf(eight[2 * half], eight[2 * half + 1]));
    best = fmaxf(largest[m][half], lane_max<4>(best) * scale);
    const float shrink = fast_exp2(largest[m][half] - best);
    largest[m][half] = best;
    float sum = total[m][half] * shrink;
#pragma unroll
    for (auto& eight : scores) {
      sum += eight[2 * half] = fast_exp2(fmaf(eight[2 * half], scale, -best));
      sum += eight[2 * half + 1] = fast_exp2(fmaf(eight[2 * half + 1], scale, -best));
    }
    total[m][half] = sum;
#pragma unroll
    for (auto& eight : output[m]) {
      eight[2 * half] *= shrink;
      eight[2 * half + 1] *= shrink;
    }
  }

  template <int Eights>
  __device__ void accumulate(Shared tile, const float (&weights)[Sixteens][Eights][4]) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int n = 0; n < Eights; n += 2) {
      uint32_t weight[Sixteens][4];
#pragma unroll
      for (int i = 0; i < 4 * Sixteens; ++i) {
        const float(&eight)[4] = weights[i / 4][n + i / 2 % 2];
        weight[i / 4][i % 4] = make_pair(eight[i % 2 * 2], eight[i % 2 * 2 + 1]);
      }
#pragma unroll
      for (int piece = 0; piece < kOutputs / 8; piece += 2) {
        uint32_t value[4];
        load_fragments_transposed(
            value, tile + swizzled<2 * Channels>(lane % 16, (Channels / 8 + piece) | lane / 16) +
                       n * 8 * row_bytes(2 * Channels));
#pragma unroll
        for (int m = 0; m < Sixteens; ++m) {
          multiply_add(output[m][piece], weight[m], value[0], value[1]);
          multiply_add(output[m][piece + 1], weight[m], value[2], value[3]);
        }
      }
    }
  }
};

}  // namespace ingot::cuda
