// Prefill attention on Hopper, over a bf16 cache. A block stays on its multiprocessor and takes one head of
// one tile after another. One thread copies pages to shared memory. Two warpgroups have 64 rows each, and
// work out the softmax of a block of keys while the last block's values are summed.
#include "device/cuda/kernels/attention_ordered.hpp"
#include "device/cuda/kernels/attention_task.cuh"
#include "device/cuda/kernels/bases.cuh"

namespace ingot::cuda {
namespace {

constexpr int kConsumerWarps = 8;
constexpr int kThreads = kWarpgroupThreads + 32 * kConsumerWarps;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/// A warpgroup's attention for one task. Index `half` is the lane's row l / 4 or the one eight below.
template <class Layout>
class FlashRows {
 public:
  __device__ FlashRows(const FlashTask& task, int group, Shared base, FlashRings<Layout>& rings)
      : task_(task), group_(group), base_(base), rings_(rings) {}

  __device__ void attend(bool in_fixed_splits) {
    EarlierSplits<kOutputs / 2> earlier;
    take_queries();
#pragma unroll 1
    for (int key = task_.first_key;;) {
      const int end = in_fixed_splits ? min(end_of_fixed_split(key), task_.end) : task_.end;
      attend(key, end);
      if (end == task_.end) return earlier.finish(sums_);
      earlier.take(sums_);
      key = end;
    }
  }

  __device__ void write(const Attention& attention) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (row(half) >= task_.rows) continue;
      write_head(attention, task_.first_row + row(half), task_.head, group_ % Layout::kHalves * kOutputs,
                 sums_.output, half,
                 final_factor(attention, task_.head, sums_.bases[half], sums_.totals[half]));
    }
  }

 private:
  static constexpr int kKeys = Layout::kKeys;
  static constexpr int kOutputs = Layout::kOutputs;
  static constexpr int kSteps = Layout::kChannels / 16;

  __device__ int first_row() const {
    return group_ / Layout::kHalves * kBoxRows;
  }
  __device__ int warp_row() const {
    return first_row() + threadIdx.x / 32 % 4 * 16;
  }
  __device__ int row(int half) const {
    return warp_row() + threadIdx.x % 32 / 4 + 8 * half;
  }

  __device__ void attend(int first_key, int end) {
    rings_.keys.await_full();
    start_scores();
    await_wgmma<0>();
    weigh(first_key);
    round_weights();
    for (int key = first_key + kKeys; key < end; key += kKeys) {
      rings_.keys.await_full();
      start_scores();
      start_values();
      await_wgmma<1>();
      const float2 shrink = weigh(key);
      // It is full. The branch keeps ptxas from moving the next wait before the softmax.
      rings_.values.await_full();
      finish_values();
      round_weights();
      if (__any_sync(kWholeWarp, shrink.x != 1 || shrink.y != 1)) {
#pragma unroll
        for (int i = 0; i < kOutputs / 2; ++i) sums_.output[i] *= i % 4 < 2 ? shrink.x : shrink.y;
      }
    }
    if (!Layout::kHoldsQueries && end == task_.end) release(rings_.queries);
    start_values();
    finish_values();
  }

  template <class Ring>
  __device__ static void release(Ring& ring) {
    ring.release();
    ring.advance();
  }

  __device__ void take_queries() {
    rings_.queries.await_full();
    if constexpr (Layout::kHoldsQueries) {
      const int lane = threadIdx.x % 32;
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        load_fragments(queries_[step], base_ + step / 4 * Layout::kRows * kLineBytes +
                                           line_piece(warp_row() + lane % 16, step % 4 * 2 + lane / 16));
      }
      fence_async_proxy();
      __syncwarp();
      release(rings_.queries);
    }
  }

  template <bool Adds>
  __device__ void start_step(int step, const TileDescriptor& queries, const TileDescriptor& keys) {
    const auto offset = [&](int rows) { return step / 4 * rows * kLineBytes + step % 4 * 32; };
    if constexpr (Layout::kHoldsQueries) {
      wgmma<kKeys, Adds>(scores_, queries_[step], keys.at(offset(kKeys)));
    } else {
      wgmma<kKeys, Adds>(scores_, queries.at(offset(Layout::kRows)), keys.at(offset(kKeys)));
    }
  }

  __device__ void start_scores() {
    const TileDescriptor queries(base_ + first_row() * kLineBytes);
    const TileDescriptor keys(base_ + Layout::kKeysAt + rings_.keys.stage() * Layout::kStageBytes);
    begin_wgmma_group();
    start_step<false>(0, queries, keys);
#pragma unroll
    for (int step = 1; step < kSteps; ++step) start_step<true>(step, queries, keys);
    end_wgmma_group();
  }

  __device__ void start_values() {
    const int skipped = group_ % Layout::kHalves * Layout::kStageBytes / 2;
    const TileDescriptor values(
        base_ + Layout::kValuesAt + rings_.values.stage() * Layout::kStageBytes + skipped,
        kKeys * kLineBytes);
    rings_.values.await_full();
    pin(sums_.output);
    pin(weights_);
    begin_wgmma_group();
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step)
      wgmma<kOutputs, true, true>(sums_.output, weights_[step], values.at(step * 16 * kLineBytes));
    end_wgmma_group();
  }

  __device__ void finish_values() {
    await_wgmma<0>();
    pin(sums_.output);
    release(rings_.values);
  }

  __device__ void mask(int key) {
#pragma unroll
    for (int i = 0; i < 2 * Layout::kPages; ++i) {
      const int half = i % 2;
      const int page = i / 2;
      const int page_start = key + page * kPageTokens;
      const int position = task_.position + row(half);
      // The visible columns of the page's scores, counted from this lane's first.
      const int origin = task_.shift(page_start) - static_cast<int>(threadIdx.x % 4 * 2);
      const int first = origin + max(position - task_.window + 1 - page_start, 0);
      const int last = origin + min((task_.whole ? task_.end - 1 : position) - page_start, kPageTokens - 1);
#pragma unroll
      for (int j = 0; j < kPageTokens / 4; ++j) {
        const int column = j / 2 * 8 + j % 2;
        if (column < first || column > last) scores_[32 * page + j / 2 * 4 + 2 * half + j % 2] = -INFINITY;
      }
    }
  }

  /// Floats above zero have the order of their bits, and an instruction compares three integers.
  __device__ bool fit_a_base_of_zero() const {
    int tops[4] = {};
#pragma unroll
    for (int i = 0; i < kKeys / 2; i += 2)
      tops[i / 2 % 4] =
          __vimax3_s32(tops[i / 2 % 4], __float_as_int(scores_[i]), __float_as_int(scores_[i + 1]));
    const int top = max(__vimax3_s32(tops[0], tops[1], tops[2]), tops[3]);
    return __all_sync(kWholeWarp,
                      sums_.bases[0] == 0 && sums_.bases[1] == 0 && top <= __float_as_int(kHeadroom));
  }

  /// Returns what earlier weights must be multiplied by.
  __device__ float rebase(int half) {
    float tops[2] = {scores_[2 * half], scores_[2 * half + 1]};
#pragma unroll
    for (int i = 2; i < kKeys / 4; ++i)
      tops[i % 2] = fmaxf(tops[i % 2], scores_[i / 2 * 4 + 2 * half + i % 2]);
    const float shrink = raise_base(sums_.bases[half], lane_max<4>(fmaxf(tops[0], tops[1])));
    sums_.totals[half] *= shrink;
    return shrink;
  }

  /// Turns the finished scores into weights. Returns what the output of each half must be multiplied by.
  __device__ float2 weigh(int key) {
    pin(scores_);
    release(rings_.keys);
    const int position = task_.position + first_row();
    if (key + kKeys > min(position + 1, task_.end) || position + kBoxRows - key > task_.window) mask(key);
    float2 shrink{1, 1};
    if (!fit_a_base_of_zero()) {
      shrink = {rebase(0), rebase(1)};
#pragma unroll
      for (int i = 0; i < kKeys / 2; ++i) scores_[i] -= sums_.bases[i / 2 % 2];
    }
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) scores_[i] = fast_exp2(scores_[i]);
    pin(scores_);
    return shrink;
  }

  /// Also adds them up. Among the powers, each sum would wait for the last of them.
  __device__ void round_weights() {
#pragma unroll
    for (int i = 0; i < kKeys / 8; ++i) {
      const float* chunk = scores_ + i / 2 * 8 + i % 2 * 2;
      sums_.totals[i % 2] += (chunk[0] + chunk[1]) + (chunk[4] + chunk[5]);
    }
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i)
      weights_[i / 4][i % 4] = make_pair(scores_[2 * i], scores_[2 * i + 1]);
    pin(weights_);
  }

  const FlashTask& task_;
  int group_;
  Shared base_;
  FlashRings<Layout>& rings_;
  uint32_t queries_[Layout::kHoldsQueries ? kSteps : 1][4];
  float scores_[kKeys / 2];
  uint32_t weights_[kKeys / 16][4];
  WeightedSums<kOutputs / 2> sums_;
};

#endif

template <int Channels, bool Paired>
__global__ void __launch_bounds__(kThreads, 1)
    flash_kernel(const __grid_constant__ Attention attention, const __grid_constant__ PrefillWork work,
                 const __grid_constant__ TensorMap queries, const __grid_constant__ TensorMap cache) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  using Layout = FlashLayout<Channels, Paired>;
  extern __shared__ __align__(1024) std::byte swizzled_shared[];
  const Shared base = shared_address(swizzled_shared);
  FlashRings<Layout> rings(base);
  if (threadIdx.x == 0) {
    rings.queries.initialize(1, kConsumerWarps);
    rings.keys.initialize(1, kConsumerWarps);
    rings.values.initialize(1, kConsumerWarps);
  }
  sync_pair();
  await_previous();
  let_next_start();
  const int group = uniform(threadIdx.x / kWarpgroupThreads) - 1;
  if (group < 0) {
    give_up_registers<(Channels <= 128 ? 40 : 24)>();
    if (threadIdx.x != 0) return;
    for_each_task<Layout>(attention, work, [&](const FlashTask& task) {
      load_task(task, attention, work, queries, cache, base, rings);
    });
    rings.keys.drain();
    rings.values.drain();
  } else {
    claim_registers<(Channels <= 128 ? 232 : 240)>();
    for_each_task<Layout>(attention, work, [&](const FlashTask& task) {
      FlashRows<Layout> rows(task, group, base, rings);
      rows.attend(attention.deterministic);
      rows.write(attention);
    });
  }
#endif
}

template <int Channels, bool Paired>
void launch_flash(const Queue& queue, const Attention& attention, const PrefillWork& work) {
  using Layout = FlashLayout<Channels, Paired>;
  const auto boxes = [](int64_t row_values, int rows, int64_t planes) {
    return TensorShape{row_values * 2, rows, planes, kLineBytes, kBoxRows, true};
  };
  const PagedCache& cache = attention.cache;
  const int tasks = work.tile_count * Layout::kHalves * attention.heads;
  launch<flash_kernel<Channels, Paired>>(
      queue, {std::min(tasks, queue.multiprocessors), Paired}, kThreads, Layout::kBytes, attention, work,
      map_tensor(work.queries, boxes(attention.heads * Channels, work.rows, 1)),
      map_tensor(cache.data, boxes(2 * Channels, kPageTokens, int64_t{cache.pages} * cache.kv_heads)));
}

template <bool Paired>
auto launcher_for(int channels) {
  if (channels == 64) return launch_flash<64, Paired>;
  if (channels == 128) return launch_flash<128, Paired>;
  return channels == 256 ? launch_flash<256, Paired> : launch_flash<512, Paired>;
}

}  // namespace

void attend_by_wgmma(const Queue& queue, const Attention& attention, const PrefillWork& work) {
  const bool paired = attention.heads_per_kv() % 2 == 0;
  (paired ? launcher_for<true> : launcher_for<false>)(attention.cache.channels)(queue, attention, work);
}

}  // namespace ingot::cuda
