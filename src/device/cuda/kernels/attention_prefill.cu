// Attention for segments of several rows: one kernel prepares and caches the heads, the next attends.
#include "device/cuda/kernels/heads.cuh"
#include "device/cuda/kernels/partial.cuh"

namespace ingot::cuda {
namespace {

constexpr int kThreads = 128;

/// Zeroes the values from after `position` to the end of its chunk, which `attention_wgmma.cu` then fetches
/// whole.
template <int Channels>
__device__ void clear_chunk(const PagedCache& cache, int page, int position) {
  constexpr int kPieces = Channels / 8;
  const int tokens = kChunkKeys - 1 - position % kChunkKeys;
  for (int i = threadIdx.x; i < cache.kv_heads * tokens * kPieces; i += kThreads) {
    const int token = position % kPageTokens + 1 + i / kPieces % tokens;
    reinterpret_cast<uint4*>(
        cached_head(cache, page, i / kPieces / tokens))[(2 * token + 1) * kPieces + i % kPieces] = {};
  }
}

/// A block a row. Each warp keeps several heads in flight.
template <int Channels, bool Int8>
__global__ void __launch_bounds__(kThreads)
    prepare_kernel(const __grid_constant__ Attention attention, PrefillWork work) {
  constexpr int kWarps = kThreads / 32;
  constexpr int kTogether = Channels == 64 ? 8 : Channels >= 512 ? 2 : 4;
  let_next_start();
  const PrefillTile tile = work.tiles[blockIdx.x / kPrefillRows];
  const int offset = blockIdx.x % kPrefillRows;
  if (offset >= tile.rows || tile.split > 0) return;
  const int row = tile.first_row + offset;
  const int position = tile.position + offset;
  const int page = work.tables[tile.table + position / kPageTokens];
  const HeadTransform<Channels> transform(attention, row, work.places[row]);
  await_previous();
  for (int head = threadIdx.x / 32; attention.stores && head < attention.cache.kv_heads; head += kWarps)
    store_head<Channels, Int8>(attention, transform, page, head, position);
  if constexpr (!Int8 && sides_of(Channels) == 2) {
    if (attention.deterministic && attention.stores && tile.ends_segment != 0 && offset == tile.rows - 1)
      clear_chunk<Channels>(attention.cache, page, position);
  }
  Bf16* queries = work.queries + int64_t{row} * attention.heads * Channels;
  for (int first = threadIdx.x / 32 * kTogether; first < attention.heads; first += kWarps * kTogether) {
    RawHead<Channels> raw[kTogether];
#pragma unroll
    for (int i = 0; i < kTogether; ++i) raw[i] = transform.read(min(first + i, attention.heads - 1));
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const Head<Channels> query = transform.apply(raw[i], HeadKind::query, attention.scale);
      if (first + i < attention.heads) query.store(queries + (first + i) * Channels);
    }
  }
}

template <int Channels, bool Int8>
struct PrefillLayout {
  static constexpr int kSixteens = Channels <= 128 ? 2 : 1;  // of rows, in a warp: what its registers hold
  static constexpr int kHalves = ceil_div(Channels, kWidestOutput);  // neighbouring warps take one each
  static constexpr int kRows = kThreads / 32 / kHalves * 16 * kSixteens;
  static constexpr int kKeys = std::min(64, 8192 / Channels);
  using Tile = CacheTile<Channels, kKeys, Int8, kThreads>;

  static constexpr int kStagesAt = kRows * Channels * 2;  // after the queries
  static constexpr int kWidenedAt = kStagesAt + 2 * Tile::kFetchedBytes;
  static constexpr int kBytes = kWidenedAt + (Int8 ? Tile::kBytes : 0);
};

/// Leaves the block's results for its split of the keys. The last block of a tile's splits merges them all.
template <class Layout, class Results>
__device__ void merge_splits(const Results& softmax, const Attention& attention, const PrefillWork& work,
                             const PrefillTile& tile, int rows) {
  constexpr int kOutputs = Results::kOutputs;
  constexpr int kRowFloats = kOutputs + 4;
  constexpr int kHalfFloats = kPrefillRows * kRowFloats;
  const int head = blockIdx.x;
  const int skipped = blockIdx.z * Layout::kRows;
  const int first_entry = (blockIdx.y - tile.split) * attention.heads + head;
  const int split_floats = attention.heads * Layout::kHalves * kHalfFloats;
  float* partials = work.partials + first_entry * Layout::kHalves * kHalfFloats + skipped * kRowFloats;
  const int warp_row = threadIdx.x / 32 / Layout::kHalves * 16 * Layout::kSixteens;
  spill(softmax, rows - warp_row,
        partials + tile.split * split_floats + softmax.first_channel / kOutputs * kHalfFloats +
            warp_row * kRowFloats);
  if (!arrives_last(work.arrivals + first_entry * kMostTileBlocks + blockIdx.z, tile.splits)) return;
  for (int i = 4 * threadIdx.x; i < rows * attention.head_size; i += 4 * kThreads) {
    const int row = i / attention.head_size;
    const int channel = i % attention.head_size;
    Partial::merge<kOutputs>(partials + channel / kOutputs * kHalfFloats + row * kRowFloats,
                             channel % kOutputs, split_floats, tile.splits)
        .write_result(attention, tile.first_row + skipped + row, head, channel);
  }
}

/// A block takes one query head of a tile's rows, or of a part of them, through a split of the keys that they
/// see.
template <int Channels, bool Int8>
__global__ void __launch_bounds__(kThreads, 2)
    attend_kernel(const __grid_constant__ Attention attention, PrefillWork work) {
  using Layout = PrefillLayout<Channels, Int8>;
  using Tile = typename Layout::Tile;
  constexpr int kKeys = Layout::kKeys;
  constexpr int kWarpRows = 16 * Layout::kSixteens;
  extern __shared__ __align__(128) std::byte shared[];
  let_next_start();
  const PrefillTile tile = work.tiles[blockIdx.y];
  const int skipped = blockIdx.z * Layout::kRows;
  const int rows = min(tile.rows - skipped, Layout::kRows);
  if (rows <= 0) return;
  const int head = blockIdx.x;
  const int kv_head = head / attention.heads_per_kv();
  const int64_t first_row = tile.first_row + skipped;
  const int position = tile.position + skipped;
  const bool whole = attention.sees_image && tile.image_end > 0;
  const int end = whole ? tile.image_end : position + rows;
  const int window = attention.window > 0 ? attention.window : INT_MAX / 2;
  const int oldest = max(0, position - window + 1);
  const int warp_row = threadIdx.x / 32 / Layout::kHalves * kWarpRows;
  const int warp_position = position + warp_row;
  const Shared base = shared_address(shared);

  const auto stage_of = [](int key) { return Layout::kStagesAt + key / kKeys % 2 * Tile::kFetchedBytes; };
  const auto page_of = [&](int key) { return work.tables[tile.table + min(key, end - 1) / kPageTokens]; };
  const auto fetch = [&](int key, int page) {
    Tile::fetch(base + stage_of(key), cached_head(attention.cache, page, kv_head), key % kPageTokens,
                {oldest - key, end - key});
    end_copy_group();
  };
  const auto split_start = [&](int split) {
    return (oldest / kKeys + (ceil_div(end, kKeys) - oldest / kKeys) * split / tile.splits) * kKeys;
  };
  const int first_key = split_start(tile.split);
  const int end_key = split_start(tile.split + 1);
  int next_page = page_of(first_key + kKeys);
  await_previous();
  fetch_rows<Channels, Layout::kRows, kThreads>(
      base, work.queries + (first_row * attention.heads + head) * Channels, attention.heads * Channels, rows);
  fetch(first_key, page_of(first_key));

  Softmax<Channels, Layout::kSixteens> softmax(threadIdx.x / 32 % Layout::kHalves * kWidestOutput);
  for (int key = first_key; key < end_key; key += kKeys) {
    await_copies<0>();
    __syncthreads();
    if (key + kKeys < end_key) fetch(key + kKeys, next_page);
    next_page = page_of(key + 2 * kKeys);
    if constexpr (Int8) {
      Tile::widen(shared + stage_of(key), shared + Layout::kWidenedAt, {oldest - key, end - key});
      __syncthreads();
    }
    const int ahead = warp_position - key;  // of the warp's first query over the tile's first key
    if (warp_row >= rows || (!whole && ahead + kWarpRows <= 0) || ahead - kKeys + 1 >= window) continue;
    softmax.template attend<kKeys>(
        base + warp_row * Channels * 2, base + (Int8 ? Layout::kWidenedAt : stage_of(key)), 1,
        ahead < kKeys - 1 || ahead + kWarpRows > window,
        [&](int q, int k) { return ahead + q - k < window && k <= (whole ? end - 1 - key : ahead + q); });
  }
  if (tile.splits > 1) return merge_splits<Layout>(softmax, attention, work, tile, rows);
#pragma unroll
  for (int i = 0; i < 2 * Layout::kSixteens; ++i) {
    const int row = warp_row + 8 * i + threadIdx.x % 32 / 4;
    const float factor = final_factor(attention, head, softmax.largest[i / 2][i % 2],
                                      lane_sum<4>(softmax.total[i / 2][i % 2]));
    const auto& sums = reinterpret_cast<const float(&)[softmax.kOutputs / 2]>(softmax.output[i / 2]);
    if (row < rows) write_head(attention, first_row + row, head, softmax.first_channel, sums, i % 2, factor);
  }
}

}  // namespace

void prepare_heads(const Queue& queue, const Attention& attention, const PrefillWork& work) {
  with_layout<true>(attention.cache, [&]<int Channels, bool Int8>() {
    launch<prepare_kernel<Channels, Int8>>(queue, work.tile_count * kPrefillRows, kThreads, 0, attention,
                                           work);
  });
}

void attend_prefill(const Queue& queue, const Attention& attention, const PrefillWork& work) {
  with_layout(attention.cache, [&]<int Channels, bool Int8>() {
    using Layout = PrefillLayout<Channels, Int8>;
    const dim3 grid(attention.heads, work.tile_count, kPrefillRows / Layout::kRows);
    launch<attend_kernel<Channels, Int8>>(queue, grid, kThreads, Layout::kBytes, attention, work);
  });
}

}  // namespace ingot::cuda
