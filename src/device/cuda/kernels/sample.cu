// A block answers one readout. Nothing is sorted: each filter is a floor on the logits, found by bisection
// among the few that can matter. Weights are summed as integers, so that no result depends on timing.
#include "device/cuda/kernels/primitives.cuh"
#include "device/cuda/kernels/sample.hpp"
#include "plan/sampler.hpp"

namespace ingot::cuda {
namespace {

constexpr int kThreads = kSamplerThreads;
constexpr int kScanWarps = 8;
constexpr int kShortlist = 8192;
using Uint64 = unsigned long long;  // as the shuffles spell it

/// A value and its token, ordered by the value and then by the lower id. Zero is below all.
struct Ranked {
  Uint64 key = 0;

  __device__ static Ranked of(float value, Token token) {
    return {Uint64{ordinal_of(value)} << 32 | ~static_cast<uint32_t>(token)};
  }
  __device__ float value() const { return from_ordinal(key >> 32); }
  __device__ Token token() const { return static_cast<Token>(~key); }
  __device__ void raise(Ranked other) { key = max(key, other.key); }
  __device__ Ranked best_in_block() const {
    return {over_block(key, [](Uint64 x) { return lane_max(x); })};
  }
};

/// Logits in global or shared memory. Thread t takes every 1,024th run of four, from run t on.
struct Values {
  const float* data;
  int count;

  template <class Visit>
  __device__ void visit_run(int first, float4 run, Visit visit) const {
    if (first < count) visit(run.x, first);
    if (first + 1 < count) visit(run.y, first + 1);
    if (first + 2 < count) visit(run.z, first + 2);
    if (first + 3 < count) visit(run.w, first + 3);
  }

  __device__ float4 run_at(int first) const {
    return first < count ? *reinterpret_cast<const float4*>(data + first) : float4{};
  }

  template <class Visit>
  __device__ void for_each(Visit visit) const {
    constexpr int kTogether = 4;  // loads in flight
    for (int first = 4 * threadIdx.x; first < count; first += 4 * kThreads * kTogether) {
      float4 runs[kTogether];
#pragma unroll
      for (int i = 0; i < kTogether; ++i) runs[i] = run_at(first + 4 * kThreads * i);
#pragma unroll
      for (int i = 0; i < kTogether; ++i) visit_run(first + 4 * kThreads * i, runs[i], visit);
    }
  }

  /// Visits the values from `floor` up, in any thread. `own` is this thread's largest. Where few threads of a
  /// warp have any, the warp reads the runs of each together.
  template <class Visit>
  __device__ void for_each_from(float floor, Ranked own, Visit visit) const {
    const auto if_kept = [&](float value, int index) {
      if (value >= floor) visit(value, index);
    };
    unsigned owners = __ballot_sync(kWholeWarp, own.value() >= floor);
    if (__popc(owners) > 8) return for_each(if_kept);
    for (; owners != 0; owners &= owners - 1) {
      const int owner = threadIdx.x / 32 * 32 + __ffs(owners) - 1;
#pragma unroll 1
      for (int first = 4 * (owner + threadIdx.x % 32 * kThreads); first < count; first += 4 * 32 * kThreads)
        visit_run(first, run_at(first), if_kept);
    }
  }

  __device__ Ranked best_of_thread() const {
    float best = -INFINITY;
    Token token = kNoToken;
    for_each([&](float value, Token index) {
      if (!(value <= best) && best == best) {
        best = value;
        token = index;
      }
    });
    // A thread that has only minus infinities still names one, as a top candidate may be among them.
    if (token == kNoToken && 4 * threadIdx.x < count) token = 4 * threadIdx.x;
    return token == kNoToken ? Ranked{} : Ranked::of(best, token);
  }

  template <class Weigh>
  __device__ Uint64 weight_from(float floor, Weigh weigh) const {
    Uint64 sum = 0;
    for_each([&](float value, int /*index*/) {
      if (value >= floor) sum += weigh(value);
    });
    return block_sum(sum);
  }

  /// Those from `floor` up, in shared memory, or all of them if there are too many. `own` is this thread's
  /// largest.
  __device__ Values shortlist(float floor, Ranked own) const {
    __shared__ __align__(16) float list[kShortlist];
    __shared__ int length;
    __syncthreads();
    if (threadIdx.x == 0) length = 0;
    __syncthreads();
    for_each_from(floor, own, [&](float value, int /*index*/) {
      const int index = atomicAdd(&length, 1);
      if (index < kShortlist) list[index] = value;
    });
    __syncthreads();
    return length <= kShortlist ? Values{list, length} : *this;
  }
};

/// The highest floor up to `largest` for which `enough` holds, or `lowest`.
template <class Enough>
__device__ float highest_floor(float lowest, float largest, Enough enough) {
  uint32_t low = ordinal_of(lowest);
  uint32_t high = ordinal_of(largest);
  while (low < high) {
    const uint32_t middle = low + (high - low + 1) / 2;
    if (enough(from_ordinal(middle))) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return from_ordinal(low);
}

/// The highest floor from which `values` weigh `needed`, or `lowest`. A few are each tried by a thread.
template <class Weigh>
__device__ float floor_by_weight(const Values& values, float lowest, float largest, Uint64 needed,
                                 Weigh weigh) {
  constexpr int kFew = 256;
  if (values.count > kFew)
    return highest_floor(lowest, largest, [&](float at) { return values.weight_from(at, weigh) >= needed; });
  float floor = lowest;
  if (threadIdx.x < values.count) {
    const float own = values.data[threadIdx.x];
    Uint64 sum = 0;
#pragma unroll 4
    for (int i = 0; i < values.count; ++i) sum += values.data[i] >= own ? weigh(values.data[i]) : 0;
    if (sum >= needed) floor = fmaxf(floor, own);
  }
  return from_ordinal(
      over_block(ordinal_of(floor), [](uint32_t x) { return __reduce_max_sync(kWholeWarp, x); }));
}

/// The smallest logit that top-k, top-p and min-p keep. `own` is this thread's largest.
__device__ float floor_of(const Values& logits, Ranked own, float largest, const SamplerSettings& settings) {
  const auto weigh = [&](float logit) {
    return __float2ull_rn(__expf((logit - largest) / settings.temperature) * 0x1p40F);
  };
  float floor = largest - kNoiseSpan * settings.temperature;
  Values kept = logits;
  if (settings.top_k > 0 && settings.top_k < logits.count) {
    // The k-th largest of the threads' own largest is a cheap and close bound.
    floor = highest_floor(floor, largest,
                          [&](float at) { return __syncthreads_count(own.value() >= at) >= settings.top_k; });
    kept = logits.shortlist(floor, own);
    floor = floor_by_weight(kept, floor, largest, settings.top_k, [](float) { return 1; });
  }
  if (settings.top_p < 1) {
    const auto total = static_cast<double>(kept.weight_from(floor, weigh));
    const auto needed = static_cast<Uint64>(total * settings.top_p);
    if (kept.data == logits.data) {
      // Tokens that are each lighter than this cannot make up the share that is left out.
      const float negligible =
          static_cast<float>(total) * 0x1p-41F * (1 - settings.top_p) / static_cast<float>(logits.count);
      floor = fmaxf(floor, largest + settings.temperature * __logf(negligible));
      kept = logits.shortlist(floor, own);
    }
    floor = floor_by_weight(kept, floor, largest, needed, weigh);
  }
  if (settings.min_p > 0) floor = fmaxf(floor, largest + settings.temperature * logf(settings.min_p));
  return floor;
}

__device__ Token choose(const Values& logits, Ranked own, const SampleTask& task) {
  const Ranked best = own.best_in_block();
  const float largest = best.value();
  if (!isfinite(largest)) return kNoToken;
  if (task.settings.temperature == 0) return best.token();
  const float floor = floor_of(logits, own, largest, task.settings);
  const uint64_t key = noise_key(task.settings.seed, task.position);
  const auto score = [&](float log_weight, float unit) { return log_weight - logf(-logf(unit)); };
  Ranked winner = Ranked::of(score(0, noise_unit(key, best.token())), best.token());
  logits.for_each_from(floor, own, [&](float logit, Token token) {
    const float log_weight = (logit - largest) / task.settings.temperature;
    const float unit = noise_unit(key, token);
    // As -log(u) >= 1 - u, this rules out nearly every token without the two exact logarithms.
    if (log_weight - __logf(1 - unit) + 0.01F < winner.value()) return;
    winner.raise(Ranked::of(score(log_weight, unit), token));
  });
  return winner.best_in_block().token();
}

/// Each round takes the block's best, and all threads then look for the next best of the thread that had it.
__device__ void write_top(const Values& logits, Ranked own, float normalizer, const SampleTask& task) {
  for (int rank = 0; rank < min(task.top, logits.count); ++rank) {
    const Ranked best = own.best_in_block();
    if (threadIdx.x == 0) task.result->top[rank] = {best.token(), best.value() - normalizer};
    const int owner = best.token() / 4 % kThreads;
    const int first = 4 * (owner + kThreads * threadIdx.x);
    Ranked next;
    logits.visit_run(first, logits.run_at(first), [&](float logit, Token token) {
      if (const Ranked other = Ranked::of(logit, token); other.key < best.key) next.raise(other);
    });
    next = next.best_in_block();
    if (threadIdx.x == owner) own = next;
  }
}

/// A warp reads 32 words at a time, since each read crosses the bus.
__device__ void apply_mask(float* row, int count, const uint32_t* mask) {
  const int lane = threadIdx.x % 32;
  __syncthreads();
  for (int first = threadIdx.x / 32 * 1024; first < count; first += 32 * kThreads) {
    const uint32_t own = first + 32 * lane < count ? __ldcv(mask + first / 32 + lane) : 0;
    for (int word = 0; word < 32; ++word) {
      const int token = first + 32 * word + lane;
      if ((__shfl_sync(kWholeWarp, own, word) >> lane & 1) == 0 && token < count) row[token] = -INFINITY;
    }
  }
  __syncthreads();
}

/// Chooses with the adjustments in place, and then takes them back. Meanwhile an entry's bias holds the raw
/// logit.
__device__ Token choose_adjusted(float* row, const Values& logits, const SampleTask& task, Token uncounted) {
  bool listed = false;
  for (int i = threadIdx.x; i < task.adjustment_count; i += kThreads) {
    TokenAdjustment entry = task.adjustments[i];
    listed |= entry.token == uncounted;
    entry.reply_count += entry.token == uncounted ? 1 : 0;
    task.adjustments[i].bias = row[entry.token];
    row[entry.token] = adjust_logit(row[entry.token], entry, task.settings);
  }
  const bool extra = __syncthreads_or(listed) == 0 && uncounted != kNoToken && threadIdx.x == 0;
  const float raw = extra ? row[uncounted] : 0;
  if (extra) row[uncounted] = adjust_logit(raw, {.token = uncounted, .reply_count = 1}, task.settings);
  __syncthreads();
  const Token token = choose(logits, logits.best_of_thread(), task);
  for (int i = threadIdx.x; i < task.adjustment_count; i += kThreads)
    row[task.adjustments[i].token] = task.adjustments[i].bias;
  if (extra) row[uncounted] = raw;
  __syncthreads();
  return token;
}

/// Sums up the logits of each thread of `sample_kernel`, which one multiprocessor would be slow to read. A
/// lane stands for one of them, and the warps share its runs.
__global__ void __launch_bounds__(32 * kScanWarps)
    scan_kernel(const SampleTask* tasks, const float* all_logits, int vocabulary, int stride,
                LogitSummary* summaries) {
  __shared__ Uint64 parts[kScanWarps][32];
  __shared__ float totals[kScanWarps][32];
  const bool wants_total = tasks[blockIdx.y].top >= 0;
  let_next_start();
  await_previous();
  const Values logits{all_logits + int64_t{blockIdx.y} * stride, vocabulary};
  const int thread = blockIdx.x * 32 + threadIdx.x;
  const auto for_each = [&](auto visit) {
#pragma unroll 8
    for (int first = 4 * (threadIdx.y * kThreads + thread); first < vocabulary;
         first += 4 * kThreads * kScanWarps)
      logits.visit_run(first, logits.run_at(first), visit);
  };
  Ranked best;
  for_each([&](float logit, Token token) { best.raise(Ranked::of(logit, token)); });
  parts[threadIdx.y][threadIdx.x] = best.key;
  __syncthreads();
#pragma unroll
  for (const auto& part : parts) best.raise({part[threadIdx.x]});
  float total = 0;
  if (wants_total) {
    for_each(
        [&](float logit, Token /*token*/) { total += logit > -INFINITY ? __expf(logit - best.value()) : 0; });
    totals[threadIdx.y][threadIdx.x] = total;
    __syncthreads();
#pragma unroll
    for (int warp = 1; warp < kScanWarps; ++warp) total += totals[warp][threadIdx.x];
  }
  if (threadIdx.y == 0) summaries[blockIdx.y * kThreads + thread] = {best.key, total};
}

__global__ void __launch_bounds__(kThreads)
    sample_kernel(const SampleTask* tasks, const LogitSummary* summaries, float* all_logits, int vocabulary,
                  int stride, Token* last_samples) {
  const SampleTask task = tasks[blockIdx.x];
  await_previous();
  if (task.result == nullptr) return;
  float* row = all_logits + int64_t{blockIdx.x} * stride;
  const Values logits{row, vocabulary};
  const SamplerSettings& settings = task.settings;
  const bool penalized =
      settings.repetition_penalty != 1 || settings.presence_penalty != 0 || settings.frequency_penalty != 0;
  const Token uncounted = penalized && task.counts_last_sample != 0 ? last_samples[task.slot] : kNoToken;
  const LogitSummary summary = summaries[blockIdx.x * kThreads + threadIdx.x];
  const Ranked own{summary.best};
  const float largest = own.best_in_block().value();
  Token token = kNoToken;
  float normalizer = 0;
  if (isfinite(largest)) {
    if (task.top >= 0) {
      const float sum = summary.total > 0 ? summary.total * __expf(own.value() - largest) : 0;
      normalizer = largest + logf(block_sum(sum));
      write_top(logits, own, normalizer, task);
    }
    token = task.target;
    if (token == kNoToken) {
      if (task.mask != nullptr) apply_mask(row, vocabulary, task.mask);
      const bool adjusted = task.mask != nullptr || task.adjustment_count > 0 || uncounted != kNoToken;
      token = adjusted ? choose_adjusted(row, logits, task, uncounted) : choose(logits, own, task);
    }
  }
  if (threadIdx.x != 0) return;
  task.result->token = token;
  task.result->logprob = task.top >= 0 && token != kNoToken ? row[token] - normalizer : 0;
  if (task.target == kNoToken) last_samples[task.slot] = max(token, 0);
}

}  // namespace

void sample(const Queue& queue, const SampleTask* tasks, int task_count, float* logits, int vocabulary,
            int stride, Token* last_samples, LogitSummary* summaries) {
  launch<scan_kernel>(queue, dim3(kThreads / 32, task_count), dim3(32, kScanWarps), 0, tasks, logits,
                      vocabulary, stride, summaries);
  launch<sample_kernel>(queue, task_count, kThreads, 0, tasks, summaries, logits, vocabulary, stride,
                        last_samples);
}

}  // namespace ingot::cuda
