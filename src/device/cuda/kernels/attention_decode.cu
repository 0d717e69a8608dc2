// Attention for one-row segments. A block takes one split of the keys for the query heads that share a cached
// head. Its warps take turns at chunks of 16 keys, which start to arrive before the previous kernel has
// ended. The last block of a row to finish merges the splits, in a fixed order.
#include "device/cuda/kernels/heads.cuh"
#include "device/cuda/kernels/partial.cuh"

namespace ingot::cuda {
namespace {

/// A short step waits for one block's work rather than for memory, so a block has many warps. Only the widest
/// heads in bf16 need more than the 99 KiB of the smallest GPUs for that, and have a `Small` layout too.
template <int Channels, bool Int8, bool Small>
struct DecodeLayout {
  static constexpr int kWarps = Int8              ? (Channels <= 128 ? 4 : 512 / Channels)
                                : Channels <= 128 ? 8
                                : Small           ? 2
                                                  : 4;
  static constexpr int kStages = Int8             ? (Channels == 64    ? 4
                                                     : Channels == 512 ? 2
                                                                       : 3)
                                 : Channels == 64 ? 2
                                                  : 1;
  /// In a short split, the chunks that a warp has L2 fetch while its one stage is in use.
  static constexpr int kAsked = kStages == 1 ? 16 / kWarps - 1 : 0;
  static constexpr int kOutputs = Softmax<Channels, 1>::kOutputs;
  using Tile = CacheTile<Channels, kChunkKeys, Int8, 32>;

  static constexpr int kFreshAt =
      kDecodeHeads * Channels * 2;  // this step's key and value, after the queries
  static constexpr int kWarpsAt = kFreshAt + 2 * Channels * 2;
  static constexpr int kWidenedAt = kStages * Tile::kFetchedBytes;  // in a warp's area
  static constexpr int kPartialFloats = kOutputs + 4;
  static constexpr int kWarpBytes =
      std::max(kWidenedAt + (Int8 ? Tile::kBytes : 0), kDecodeHeads* kPartialFloats * 4);
  static constexpr int kBytes = kWarpsAt + kWarps * kWarpBytes;
};

/// What a block works on.
struct Share {
  DecodeSplit split;
  int kv_head;
  int first_head;
  int heads;
  int half;

  __device__ Share(const Attention& attention, const DecodeWork& work) : split(work.splits[blockIdx.y]) {
    kv_head = blockIdx.x % attention.cache.kv_heads;
    half = blockIdx.x / attention.cache.kv_heads % attention.halves();
    const int skipped = blockIdx.x / attention.cache.kv_heads / attention.halves() * kDecodeHeads;
    first_head = kv_head * attention.heads_per_kv() + skipped;
    heads = min(attention.heads_per_kv() - skipped, kDecodeHeads);
  }
};

/// Puts the block's queries into shared memory. The row's last split also caches its key and value.
template <class Layout, int Channels, bool Int8>
__device__ void prepare_share(const Attention& attention, const Share& share,
                              const HeadTransform<Channels>& transform, std::byte* page_head,
                              std::byte* shared) {
  const int count = share.heads + (attention.stores && share.split.index == share.split.count - 1 ? 2 : 0);
  const auto head_of = [&](int i) {
    return i < share.heads ? share.first_head + i
                           : attention.heads + (i - share.heads) * attention.cache.kv_heads + share.kv_head;
  };
  const auto finish = [&](const RawHead<Channels>& raw, int i) {
    const Head<Channels> head = transform.apply(raw, static_cast<HeadKind>(max(i - share.heads + 1, 0)));
    if (i >= share.heads) {
      const int half = i - share.heads;
      cache_head<Channels, Int8>(head, page_head, share.split.position, half)
          .store(reinterpret_cast<Bf16*>(shared + Layout::kFreshAt) + half * Channels);
      return;
    }
    put_in_tile(head, shared, i);
  };
  for (int i = threadIdx.x / 32; i < count; i += 2 * Layout::kWarps) {
    const int other = i + Layout::kWarps;
    const RawHead<Channels> first = transform.read(head_of(i));
    const RawHead<Channels> second = transform.read(head_of(min(other, count - 1)));
    finish(first, i);
    if (other < count) finish(second, other);
  }
}

/// Merges the warps' results, and those of the row's splits if this block is the last of them.
template <class Layout>
__device__ void merge_results(const Attention& attention, const DecodeWork& work, const Share& share,
                              const float* spilled) {
  constexpr int kOutputs = Layout::kOutputs;
  const DecodeSplit& split = share.split;
  const int split_floats = attention.heads * attention.partial_floats();
  float* partials = work.partials + int64_t{blockIdx.y} * split_floats +
                    (share.half * attention.heads + share.first_head) * Layout::kPartialFloats;
  const auto for_each_piece = [&](auto body) {
    for (int i = 4 * threadIdx.x; i < share.heads * kOutputs; i += 4 * 32 * Layout::kWarps) {
      if (share.half * kOutputs + i % kOutputs < attention.head_size) body(i / kOutputs, i % kOutputs);
    }
  };
  const auto write = [&](const Partial& merged, int head, int channel) {
    merged.write_result(attention, split.row, share.first_head + head, share.half * kOutputs + channel);
  };
  for_each_piece([&](int head, int channel) {
    const Partial merged = Partial::merge<kOutputs, Layout::kWarps>(
        spilled + head * Layout::kPartialFloats, channel, Layout::kWarpBytes / 4, Layout::kWarps);
    if (split.count == 1) return write(merged, head, channel);
    float* to = partials + head * Layout::kPartialFloats;
    *reinterpret_cast<float4*>(to + channel) = merged.output;
    if (channel == 0) *reinterpret_cast<float2*>(to + kOutputs) = {merged.largest, merged.total};
  });
  if (split.count == 1 || !arrives_last(work.arrivals + split.row * gridDim.x + blockIdx.x, split.count))
    return;
  for_each_piece([&](int head, int channel) {
    const float* first = partials - split.index * split_floats + head * Layout::kPartialFloats;
    write(Partial::merge<kOutputs>(first, channel, split_floats, split.count), head, channel);
  });
}

template <int Channels, bool Int8, bool Small>
__global__ void __launch_bounds__(32 * DecodeLayout<Channels, Int8, Small>::kWarps)
    decode_kernel(const __grid_constant__ Attention attention, DecodeWork work) {
  using Layout = DecodeLayout<Channels, Int8, Small>;
  using Tile = typename Layout::Tile;
  constexpr int kKeyStep = Layout::kWarps * kChunkKeys;
  extern __shared__ __align__(128) std::byte shared[];
  let_next_start();
  if (work.few_rows) prefetch_constants(attention);
  const Share share(attention, work);
  if (share.split.count == 0) return;
  const int warp = threadIdx.x / 32;
  const int position = share.split.position;
  const int first_key = (share.split.first_chunk + warp) * kChunkKeys;
  const int end_key = share.split.end_chunk * kChunkKeys;
  const int oldest = attention.window > 0 ? position - attention.window + 1 : 0;
  const int cached = attention.stores ? position : position + 1;  // keys that come from the cache
  std::byte* area = shared + Layout::kWarpsAt + warp * Layout::kWarpBytes;

  const auto page_head = [&](int key) {
    return cached_head(attention.cache, work.tables[share.split.table + min(key, position) / kPageTokens],
                       share.kv_head);
  };
  const auto fetch = [&](int stage, int key, const std::byte* from) {
    if (key < end_key)
      Tile::fetch(shared_address(area) + stage * Tile::kFetchedBytes, from, key % kPageTokens,
                  {oldest - key, cached - key}, share.half);
    end_copy_group();
  };
  // These loads go together, before any copy that they could not pass.
  const RowPlace place = work.places[share.split.row];
  std::byte* current = page_head(position);
  const std::byte* early[Layout::kStages + Layout::kAsked];
#pragma unroll
  for (int i = 0; i < Layout::kStages + Layout::kAsked; ++i) early[i] = page_head(first_key + i * kKeyStep);
  if (!attention.stores) await_previous();  // Another layer writes the newest key in this step.
#pragma unroll
  for (int i = 0; i < Layout::kStages + Layout::kAsked; ++i) {
    const int key = first_key + i * kKeyStep;
    if (i < Layout::kStages) {
      fetch(i, key, early[i]);
    } else if (work.few_rows && key < end_key &&
               end_key - first_key <= (Layout::kStages + Layout::kAsked) * kKeyStep) {
      Tile::ask_for(early[i], key % kPageTokens);
    }
  }
  {
    const HeadTransform<Channels> transform(attention, share.split.row, place);
    await_previous();
    prefetch_gates(attention, share.split.row, share.first_head, share.heads);
    prepare_share<Layout, Channels, Int8>(attention, share, transform, current, shared);
  }
  __syncthreads();

  Softmax<Channels, 1> softmax(share.half * kWidestOutput);
  for (int key = first_key, stage = 0; key < end_key;
       key += kKeyStep, stage = (stage + 1) % Layout::kStages) {
    const int later_key = key + Layout::kStages * kKeyStep;
    const std::byte* later = page_head(later_key);
    await_copies<Layout::kStages - 1>();
    __syncwarp();
    std::byte* tile = area + stage * Tile::kFetchedBytes;
    if constexpr (Int8) {
      Tile::widen(tile, area + Layout::kWidenedAt, {oldest - key, cached - key});
      tile = area + Layout::kWidenedAt;
      __syncwarp();
      fetch(stage, later_key, later);
    }
    const bool newest = position - key < kChunkKeys;
    if (newest && attention.stores) {
      for (int piece = threadIdx.x % 32; piece < Channels / 4; piece += 32) {
        *reinterpret_cast<uint4*>(tile + swizzled<2 * Channels>(position - key, piece)) =
            reinterpret_cast<const uint4*>(shared + Layout::kFreshAt)[piece];
      }
      __syncwarp();
    }
    softmax.template attend<kChunkKeys>(
        shared_address(shared), shared_address(tile), attention.scale, newest || key < oldest,
        [&](int /*query*/, int k) { return key + k >= oldest && key + k <= position; });
    __syncwarp();
    if constexpr (!Int8) fetch(stage, later_key, later);
  }
  spill(softmax, share.heads, reinterpret_cast<float*>(area));
  __syncthreads();
  merge_results<Layout>(attention, work, share, reinterpret_cast<const float*>(shared + Layout::kWarpsAt));
}

}  // namespace

void attend_decode(const Queue& queue, const Attention& attention, const DecodeWork& work) {
  const auto launch_for = [&]<int Channels, bool Int8, bool Small>() {
    using Layout = DecodeLayout<Channels, Int8, Small>;
    launch<decode_kernel<Channels, Int8, Small>>(queue, dim3(attention.decode_blocks(), work.split_count),
                                                 32 * Layout::kWarps, Layout::kBytes, attention, work);
  };
  with_layout(attention.cache, [&]<int Channels, bool Int8>() {
    if constexpr (DecodeLayout<Channels, Int8, false>::kBytes > 99 << 10) {
      if (DecodeLayout<Channels, Int8, false>::kBytes > queue.shared_bytes)
        return launch_for.template operator()<Channels, Int8, true>();
    }
    launch_for.template operator()<Channels, Int8, false>();
  });
}

}  // namespace ingot::cuda
