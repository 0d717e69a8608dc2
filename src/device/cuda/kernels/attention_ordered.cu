// A block takes 32 queries through a run of keys. For the scores its warps share out the keys, and for the
// weighted values the channels, so no sum is split between warps.
#include "device/cuda/kernels/bases.cuh"
#include "device/cuda/kernels/key_ring.cuh"

namespace ingot::cuda {
namespace {

/// What the warps tell each other about `Keys` keys, in chunks of 16.
template <int Keys>
struct Exchange {
  static constexpr int kChunks = Keys / kChunkKeys;
  struct alignas(kChunks >= 4 ? 16 : 8) ByChunk {
    float at[kChunks];
  };

  std::byte weights[kOrderedQueries * row_bytes(Keys)];
  ByChunk tops[kOrderedQueries];
  ByChunk totals[kOrderedQueries][4];  // of each lane's weights
};

/// A warp's part in a block. Its lane has the queries l / 4 + 8 * i.
template <int Channels, int Keys>
class OrderedWarp {
 public:
  static constexpr int kValues = value_channels_of(Channels);
  static constexpr int kOutputs = std::max(16, kValues / kOrderedWarps);  // channels
  using Sums = WeightedSums<kOutputs / 2>;

  /// `queries` are in shared memory.
  __device__ OrderedWarp(const QueryBlock& block, Exchange<Keys>& exchange, Shared queries)
      : block_(block), exchange_(exchange) {
#pragma unroll
    for (int i = 0; i < kSixteens * Channels / 16; ++i) {
      load_fragments(queries_[i % kSixteens][i / kSixteens],
                     queries + swizzled<Channels>(16 * sixteen(i % kSixteens) + lane() % 16,
                                                  i / kSixteens * 2 + lane() / 16));
    }
#pragma unroll
    for (int i = 0; i < 2 * kSixteens; ++i) positions_[i] = block.position(query(sixteen(i / 2), i % 2));
  }

  __device__ static int query(int m, int half) {
    return 16 * m + 8 * half + lane() / 4;
  }
  __device__ static int first_channel() {
    return threadIdx.x / 32 * kOutputs;
  }
  __device__ bool has(int m) const {
    return 16 * m < block_.queries;
  }

  /// Scores the keys from `key` on, leaves their weights in the exchange, and rescales the sums to match.
  __device__ void weigh(Shared keys, int key, Sums (&sums)[2]) {
    float scores[kSixteens][2][4] = {};
    if (scores_any()) score(keys, key + kChunkKeys * chunk(), scores);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (!has(i / 2)) continue;
      const auto tops = exchange_.tops[query(i / 2, i % 2)];
      float top = -INFINITY;
#pragma unroll
      for (const float own : tops.at) top = fmaxf(top, own);
      Sums& own = sums[i / 2];
      const float shrink = raise_base(own.bases[i % 2], top);
      if (shrink == 1) continue;
      own.totals[i % 2] *= shrink;
#pragma unroll
      for (int j = 0; j < kOutputs / 4; ++j) own.output[j / 2 * 4 + i % 2 * 2 + j % 2] *= shrink;
    }
#pragma unroll
    for (int i = 0; i < 2 * kSixteens; ++i) {
      const int m = sixteen(i / 2);
      if (scores_any() && has(m))
        publish(scores[i / 2], query(m, i % 2), i % 2, m == 0 ? sums[0].bases[i % 2] : sums[1].bases[i % 2]);
    }
  }

  /// Follows `weigh` and a barrier. The values start at a token's piece `first_piece`.
  __device__ void accumulate(Shared values, int first_piece, Sums (&sums)[2]) const {
    if (first_channel() >= kValues) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (!has(i / 2)) continue;
      const auto totals = exchange_.totals[query(i / 2, i % 2)][lane() % 4];
#pragma unroll
      for (const float total : totals.at) sums[i / 2].totals[i % 2] += total;
    }
#pragma unroll
    for (int n = 0; n < kChunks; ++n) {
      uint32_t weights[2][4];
#pragma unroll
      for (int m = 0; m < 2; ++m)
        load_fragments(weights[m], shared_address(exchange_.weights) +
                                       swizzled<Keys>(16 * m + lane() % 16, 2 * n + lane() / 16));
#pragma unroll
      for (int eight = 0; eight < kOutputs / 8; eight += 2) {
        uint32_t value[4];
        load_fragments_transposed(
            value,
            values + n * kChunkKeys * row_bytes(Channels) +
                swizzled<Channels>(lane() % 16, first_piece + first_channel() / 8 + eight + lane() / 16));
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          multiply_add(reinterpret_cast<float(&)[4]>(sums[i / 2].output[4 * (eight + i % 2)]), weights[i / 2],
                       value[i % 2 * 2], value[i % 2 * 2 + 1]);
        }
      }
    }
  }

 private:
  static constexpr int kChunks = Exchange<Keys>::kChunks;
  static constexpr int kSixteens = kChunks == kOrderedWarps ? 2 : 1;  // of queries, that a warp scores

  __device__ static int lane() {
    return threadIdx.x % 32;
  }
  __device__ static int chunk() {
    return threadIdx.x / 32 % kChunks;
  }
  __device__ static int sixteen(int index) {
    return kSixteens == 2 ? index : threadIdx.x / 32 / kChunks % 2;
  }
  __device__ bool scores_any() const {
    return threadIdx.x / 32 < 2 * kChunks && has(sixteen(0));
  }

  __device__ void score(Shared keys, int key, float (&scores)[kSixteens][2][4]) const {
#pragma unroll
    for (int step = 0; step < Channels / 16; ++step) {
      uint32_t own[4];
      load_fragments(own, keys + swizzled<Channels>(kChunkKeys * chunk() + lane() % 8 + lane() / 16 * 8,
                                                    2 * step + lane() / 8 % 2));
#pragma unroll
      for (int i = 0; i < 2 * kSixteens; ++i)
        multiply_add(scores[i / 2][i % 2], queries_[i / 2][step], own[i % 2 * 2], own[i % 2 * 2 + 1]);
    }
#pragma unroll
    for (int i = 0; i < 2 * kSixteens; ++i) {
      const int last = block_.whole ? block_.end - 1 : positions_[i];
      float top = -INFINITY;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        float& score = scores[i / 2][j / 2][i % 2 * 2 + j % 2];
        const int own = key + j / 2 * 8 + lane() % 4 * 2 + j % 2;
        if (own > last || positions_[i] - own >= block_.window) score = -INFINITY;
        top = fmaxf(top, score);
      }
      top = lane_max<4>(top);
      if (lane() % 4 == 0) exchange_.tops[query(sixteen(i / 2), i % 2)].at[chunk()] = top;
    }
  }

  __device__ void publish(const float (&scores)[2][4], int query, int half, float base) const {
    float totals[2];
#pragma unroll
    for (int eight = 0; eight < 2; ++eight) {
      const float first = fast_exp2(scores[eight][2 * half] - base);
      const float second = fast_exp2(scores[eight][2 * half + 1] - base);
      totals[eight] = first + second;
      reinterpret_cast<uint32_t*>(exchange_.weights +
                                  swizzled<Keys>(query, 2 * chunk() + eight))[lane() % 4] =
          make_pair(first, second);
    }
    exchange_.totals[query][lane() % 4].at[chunk()] = totals[0] + totals[1];
  }

  const QueryBlock& block_;
  Exchange<Keys>& exchange_;
  uint32_t queries_[kSixteens][Channels / 16][4];
  int positions_[2 * kSixteens];
};

/// For a segment of one row: takes its queries to shared memory. The last split also caches its key and
/// value.
template <int Channels, bool Int8, class Ring>
__device__ void prepare_row(const Attention& attention, const OrderedWork& work, const QueryBlock& block,
                            Ring& ring) {
  const PrefillTile& tile = block.run.tile;
  const RowPlace place = work.places[tile.first_row];
  const int page = work.tables[tile.table + tile.position / kPageTokens];
  const bool stores = attention.stores && tile.split == tile.splits - 1;
  // The newest token may be fetched before it is stored, since it is then put in its slots too.
  if (!block.gathers) ring.start(attention.stores ? INT_MAX : tile.position);
  if (!block.gathers && tile.split == tile.splits - 1) ring.ask_for_rest();
  const HeadTransform<Channels> transform(attention, tile.first_row, place);
  const int warp = threadIdx.x / 32;
  const bool patches = stores && ring.slot_of(tile.position, 0) != nullptr;
  if (patches) {
    await_copies<0>();
    __syncthreads();
  }
  await_previous();
  prefetch_gates(attention, tile.first_row, block.head(0), block.queries);
  // The last warp stores, and the others take the queries.
  constexpr int kQueryWarps = kOrderedWarps - 1;
  if (warp == kQueryWarps) {
    if (!stores) return;
    store_head<Channels, Int8>(attention, transform, page, block.kv_head, tile.position,
                               [&](const Head<Channels>& head, int side) {
                                 if (std::byte* slot = ring.slot_of(tile.position, side))
                                   put_in_tile(head, slot, tile.position % Ring::kKeys);
                               });
    return;
  }
  const int first_head = block.head(0);
  RawHead<Channels> next = transform.read(first_head + min(warp, block.queries - 1));
#pragma unroll 1
  for (int query = warp; query < block.queries; query += kQueryWarps) {
    const RawHead<Channels> raw = next;
    next = transform.read(first_head + min(query + kQueryWarps, block.queries - 1));
    put_in_tile(transform.apply(raw, HeadKind::query, attention.scale), ring.last_slot(), query);
  }
}

template <int Channels>
__device__ void fetch_queries(const Attention& attention, const OrderedWork& work, const QueryBlock& block,
                              std::byte* queries) {
  const int query = threadIdx.x / 8;
  const int real = min(query, block.queries - 1);
  const int64_t row = block.run.tile.first_row + block.row(real);
  const Bf16* from =
      work.queries + (row * attention.heads + block.head(real)) * Channels + threadIdx.x % 8 * 8;
  await_previous();
#pragma unroll
  for (int i = 0; i < Channels; i += 64) {
    *reinterpret_cast<uint4*>(queries + swizzled<Channels>(query, threadIdx.x % 8) + 2 * i) =
        __ldcg(reinterpret_cast<const uint4*>(from + i));
  }
}

template <int Values>
__device__ float* partial_of(const Attention& attention, const OrderedWork& work, const KeyRun& run, int row,
                             int head) {
  const int64_t index = run.first_partial + run.tile.split * run.tile.rows + row;
  return work.partials + (index * attention.heads + head) * (Values + 4);
}

template <class Warp>
__device__ void write_sums(const Attention& attention, const OrderedWork& work, const QueryBlock& block,
                           const typename Warp::Sums& sums, int m) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = Warp::query(m, half);
    if (query >= block.queries || Warp::first_channel() >= Warp::kValues) continue;
    const int row = block.row(query);
    const int head = block.head(query);
    if (block.run.tile.splits == 1) {
      write_head(attention, block.run.tile.first_row + row, head, Warp::first_channel(), sums.output, half,
                 final_factor(attention, head, sums.bases[half], sums.totals[half]));
      continue;
    }
    auto* partial =
        reinterpret_cast<float2*>(partial_of<Warp::kValues>(attention, work, block.run, row, head));
    if (Warp::first_channel() == 0) partial[Warp::kValues / 2] = {sums.bases[half], sums.totals[half]};
#pragma unroll
    for (int eight = 0; eight < Warp::kOutputs / 8; ++eight) {
      partial[Warp::first_channel() / 2 + 4 * eight + threadIdx.x % 4] = {
          sums.output[4 * eight + 2 * half], sums.output[4 * eight + 2 * half + 1]};
    }
  }
}

template <int Channels, int Keys, bool Int8>
__global__ void __launch_bounds__(kOrderedThreads, Channels <= 128 ? 2 : 1)
    ordered_kernel(const __grid_constant__ Attention attention, const __grid_constant__ OrderedWork work,
                   int slots) {
  using Ring = KeyRing<Channels, Keys, Int8>;
  using Warp = OrderedWarp<Channels, Keys>;
  extern __shared__ __align__(128) std::byte shared[];
  let_next_start();
  prefetch_constants(attention);
  const QueryBlock block(attention, work);
  if (block.queries <= 0) return;
  Ring ring(attention, block, work.tables, shared, slots);
  if (work.queries == nullptr) {
    prepare_row<Channels, Int8>(attention, work, block, ring);
  } else {
    fetch_queries<Channels>(attention, work, block, ring.last_slot());
  }
  __syncthreads();
  ring.start();
  Warp warp(block, *reinterpret_cast<Exchange<Keys>*>(shared + slots * Ring::kSlotBytes),
            shared_address(ring.last_slot()));

  typename Warp::Sums sums[2];
  EarlierSplits<Warp::kOutputs / 2> earlier[2];
  for (int key = ring.first_key(); key < block.end; key += Keys) {
    const Shared keys = ring.next();
    warp.weigh(keys, key, sums);
    if constexpr (sides_of(Channels) == 2) {
      warp.accumulate(ring.next(), 0, sums);
    } else {
      __syncthreads();
      warp.accumulate(keys, (attention.head_size - attention.value_size) / 8, sums);
    }
    if (!attention.deterministic || key + Keys != end_of_fixed_split(key) || key + Keys >= block.end)
      continue;
#pragma unroll
    for (int m = 0; m < 2; ++m) earlier[m].take(sums[m]);
  }
#pragma unroll
  for (int m = 0; m < 2; ++m) {
    if (!warp.has(m)) continue;
    earlier[m].finish(sums[m]);
    write_sums<Warp>(attention, work, block, sums[m], m);
  }
}

/// A block takes one head of one row, and a thread four channels.
template <int Values>
__global__ void merge_kernel(const __grid_constant__ Attention attention,
                             const __grid_constant__ OrderedWork work) {
  let_next_start();
  const KeyRun run = work.runs[blockIdx.y];
  const int row = blockIdx.x / attention.heads;
  const int head = blockIdx.x % attention.heads;
  const int channel = 4 * threadIdx.x;
  if (row >= run.tile.rows || run.tile.splits == 1 || run.tile.split > 0 || channel >= attention.value_size)
    return;
  await_previous();
  Partial::merge<Values>(partial_of<Values>(attention, work, run, row, head), channel,
                         run.tile.rows * attention.heads * (Values + 4), run.tile.splits)
      .write_result(attention, run.tile.first_row + row, head, channel);
}

/// Returns false if two slots do not fit.
template <int Channels, int Keys, bool Int8>
bool launch_ordered(const Queue& queue, const Attention& attention, const OrderedWork& work, bool merges) {
  constexpr int kSlotBytes = KeyRing<Channels, Keys, Int8>::kSlotBytes;
  constexpr int kOtherBytes = sizeof(Exchange<Keys>);
  constexpr int kValues = value_channels_of(Channels);
  const int slots = std::min(3, (queue.shared_bytes - kOtherBytes) / kSlotBytes);
  if (slots < 2) return false;
  const int blocks =
      attention.cache.kv_heads * ceil_div(work.most_rows * attention.heads_per_kv(), kOrderedQueries);
  launch<ordered_kernel<Channels, Keys, Int8>>(queue, dim3(blocks, work.run_count), kOrderedThreads,
                                               slots * kSlotBytes + kOtherBytes, attention, work, slots);
  if (work.split && merges)
    launch<merge_kernel<kValues>>(queue, dim3(work.most_rows * attention.heads, work.run_count), kValues / 4,
                                  0, attention, work);
  return true;
}

}  // namespace

void attend_in_order(const Queue& queue, const Attention& attention, const OrderedWork& work, bool merges) {
  with_layout<true>(attention.cache, [&]<int Channels, bool Int8>() {
    // A GPU that has no room for so many keys has no wgmma kernel to agree with.
    const bool launched =
        launch_ordered<Channels, block_keys_of(Channels), Int8>(queue, attention, work, merges);
    if constexpr (Channels >= kLargestHead) {
      if (!launched) launch_ordered<Channels, 32, Int8>(queue, attention, work, merges);
    }
  });
}

}  // namespace ingot::cuda
