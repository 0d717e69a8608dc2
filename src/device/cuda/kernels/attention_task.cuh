// The work of a block of `attention_wgmma.cu`, and the thread that fetches its queries, keys and values.
#pragma once

#include "device/cuda/kernels/attention.hpp"
#include "device/cuda/kernels/flash.cuh"
#include "device/cuda/kernels/hopper.cuh"

namespace ingot::cuda {

constexpr int kBoxRows = 64;  // a page, or a warpgroup's queries
static_assert(kBoxRows == kPageTokens);

/// In shared memory, queries, keys and values are each [block of 64 channels][row]. `Paired` blocks have
/// neighbouring heads with the same keys and values, and each fetches half.
template <int Channels, bool Paired>
struct FlashLayout {
  /// The two warpgroups have rows of their own, or for the widest heads each half of the output.
  static constexpr int kHalves = ceil_div(Channels, kWidestOutput);
  static constexpr int kOutputs = Channels / kHalves;
  static constexpr int kRows = kPrefillRows / kHalves;
  static constexpr int kPages = Channels <= 128 ? 2 : 1;  // in a block of keys
  static constexpr int kKeys = kPages * kPageTokens;
  static constexpr int kStages = Channels <= 128 ? 3 : Channels == 256 ? 2 : 1;
  static constexpr bool kHoldsQueries = Channels <= 128;  // in registers
  static constexpr bool kPaired = Paired;

  static constexpr int kQueryBytes = kRows * Channels * 2;
  static constexpr int kStageBytes = kKeys * Channels * 2;
  static constexpr int kKeysAt = kQueryBytes;
  static constexpr int kValuesAt = kKeysAt + kStages * kStageBytes;
  static constexpr int kBarriersAt = kValuesAt + kStages * kStageBytes;
  static constexpr int kBytes = kBarriersAt + 256;
  static constexpr int kChannels = Channels;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <class Layout>
struct FlashRings {
  using Ring = StageRing<Layout::kStages, Layout::kPaired>;
  Ring keys;
  Ring values;
  StageRing<1> queries;

  __device__ explicit FlashRings(Shared base)
      : keys(base + Layout::kBarriersAt),
        values(base + Layout::kBarriersAt + Ring::kBytes),
        queries(base + Layout::kBarriersAt + 2 * Ring::kBytes) {}
};

/// One head of the rows that a block takes at a time.
struct FlashTask {
  int head;
  int first_row;
  int rows;
  int position;
  int table;
  bool whole;  // every row sees up to `end`
  int window;  // never 0
  int oldest;  // of the keys that any row sees
  int end;
  int first_key;  // of the first block
  int grain;  // `end` is fetched up to a multiple of this, which `oldest` is: keys then keep their places in
              // a sum

  /// How many rows further on a page's tokens lie in shared memory. Those that no row sees may be stale, and
  /// a NaN would survive its weight of zero. So a page at either end is copied from a box that overhangs it,
  /// where the copy engine makes up zeros. No page is at both ends, as the window is longer than a page.
  __device__ int shift(int page_start) const {
    return page_start < oldest
               ? page_start - oldest
               : min(max(page_start + kPageTokens - (end + grain - 1 & -grain), 0), kPageTokens);
  }
};

/// Calls `body(task)` for this block's tasks. The tiles come longest first, and are dealt out back and forth.
template <class Layout, class Body>
__device__ void for_each_task(const Attention& attention, const PrefillWork& work, Body body) {
  const int count = work.tile_count * Layout::kHalves * attention.heads;
  for (int round = 0; round * gridDim.x < count; ++round) {
    const int index = round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
    if (index >= count) return;
    const int part = index / attention.heads;
    const PrefillTile tile = work.tiles[part / Layout::kHalves];
    const int skipped = part % Layout::kHalves * Layout::kRows;
    FlashTask task{.head = index % attention.heads,
                   .first_row = tile.first_row + skipped,
                   .rows = min(tile.rows - skipped, Layout::kRows),
                   .position = tile.position + skipped,
                   .table = tile.table,
                   .whole = attention.sees_image && tile.image_end > 0,
                   .window = attention.window > 0 ? attention.window : INT_MAX / 2};
    task.oldest = max(0, task.position - task.window + 1);
    task.end = task.whole ? tile.image_end : task.position + task.rows;
    task.first_key = task.oldest & -(attention.deterministic ? Layout::kKeys : kPageTokens);
    task.grain = attention.deterministic ? kChunkKeys : 1;
    if (task.rows > 0) body(task);
  }
}

template <class Layout>
__device__ void load_task(const FlashTask& task, const Attention& attention, const PrefillWork& work,
                          const TensorMap& queries, const TensorMap& cache, Shared base,
                          FlashRings<Layout>& rings) {
  constexpr int kBlocks = Layout::kChannels / 64;
  constexpr int kBoxUnits = kLineBytes / kTensorUnitBytes;
  rings.queries.await_empty();
  rings.queries.expect(Layout::kQueryBytes);
  for (int block = 0; block < kBlocks; ++block) {
    for (int row = 0; row < Layout::kRows; row += kBoxRows) {
      copy_box(base + (block * Layout::kRows + row) * kLineBytes, queries, rings.queries.full(),
               (task.head * kBlocks + block) * kBoxUnits, task.first_row + row);
    }
  }
  rings.queries.advance();
  const int kv_head = task.head / attention.heads_per_kv();
  for (int key = task.first_key; key < task.end; key += Layout::kKeys) {
    int planes[Layout::kPages];
#pragma unroll
    for (int page = 0; page < Layout::kPages; ++page) {
      const int index = min(key + page * kPageTokens, task.end - 1) / kPageTokens;
      planes[page] = work.tables[task.table + index] * attention.cache.kv_heads + kv_head;
    }
    const auto load = [&](auto& ring, int at, int first_block) {
      ring.await_empty();
      ring.expect(Layout::kStageBytes);
      const Shared stage = base + at + ring.stage() * Layout::kStageBytes;
#pragma unroll
      for (int page = 0; page < Layout::kPages; ++page) {
        for (int block = 0; block < kBlocks; ++block) {
          const Shared to = stage + (block * Layout::kKeys + page * kPageTokens) * kLineBytes;
          const int x = (first_block + block) * kBoxUnits;
          const int y = -task.shift(key + page * kPageTokens);
          if constexpr (!Layout::kPaired) {
            copy_box(to, cache, ring.full(), x, y, planes[page]);
          } else if ((page * kBlocks + block) % 2 == rank_in_pair()) {
            copy_box_to_pair(to, cache, ring.full(), x, y, planes[page]);
          }
        }
      }
      ring.advance();
    };
    load(rings.keys, Layout::kKeysAt, 0);
    load(rings.values, Layout::kValuesAt, kBlocks);
  }
}

#endif

}  // namespace ingot::cuda
