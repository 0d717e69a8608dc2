// How a block of `attention_ordered.cu` brings its keys and values to shared memory.
#pragma once

#include "device/cuda/kernels/attention_ordered.hpp"
#include "device/cuda/kernels/flash.cuh"
#include "device/cuda/kernels/heads.cuh"

namespace ingot::cuda {

constexpr int kOrderedWarps = 8;
constexpr int kOrderedThreads = 32 * kOrderedWarps;

__device__ inline int log2_of(int power_of_two) {
  return __ffs(power_of_two) - 1;
}

/// What a block works on. Its queries count through the heads of one row, and then through the rows.
struct QueryBlock {
  KeyRun run;
  int sharers;  // query heads of the cached one
  int kv_head;
  int first_query;
  int queries;
  int window;    // never 0
  bool gathers;  // the keys of chosen blocks
  bool whole;    // every row sees up to `end`
  int oldest;    // of the keys that any query sees in this split
  int end;

  __device__ QueryBlock(const Attention& attention, const OrderedWork& work)
      : run(work.runs[blockIdx.y]),
        sharers(attention.heads_per_kv()),
        kv_head(blockIdx.x % attention.cache.kv_heads),
        first_query(blockIdx.x / attention.cache.kv_heads * kOrderedQueries),
        queries(min(run.tile.rows * sharers - first_query, kOrderedQueries)),
        window(attention.window > 0 ? attention.window : INT_MAX / 2),
        gathers(attention.chosen != nullptr && run.tile.rows == 1),
        whole(gathers || (attention.sees_image && run.tile.image_end > 0)),
        oldest(max(run.first_key, position(0) - window + 1)),
        end(min(run.end_key, whole ? run.end_key : position(queries - 1) + 1)) {}

  /// In the tile.
  __device__ int row(int query) const { return (first_query + query) / sharers; }
  __device__ int head(int query) const { return kv_head * sharers + (first_query + query) % sharers; }
  __device__ int position(int query) const { return run.tile.position + row(query); }
};

/// Two or three slots, which take the keys of `Keys` tokens and then their values. A latent has only keys.
/// Until the first `next`, the last slot is free for the queries.
template <int Channels, int Keys, bool Int8>
class KeyRing {
 public:
  static constexpr int kKeys = Keys;
  static constexpr int kSlotBytes = Keys * Channels * 2;

  __device__ KeyRing(const Attention& attention, const QueryBlock& block, const int32_t* tables,
                     std::byte* shared, int slots)
      : cache_(attention.cache),
        block_(block),
        table_(block.gathers ? attention.chosen + int64_t{block.run.tile.first_row} * attention.chosen_stride
                             : tables + block.run.tile.table),
        shift_(log2_of(block.gathers ? attention.block_tokens : kPageTokens)),
        shared_(shared),
        slots_(slots),
        fetched_(first_key() / Keys * kSides) {}

  __device__ int first_key() const { return block_.oldest / Keys * Keys; }
  __device__ std::byte* last_slot() const { return shared_ + (slots_ - 1) * kSlotBytes; }

  /// Starts filling the other slots, as far as their tokens come before `end`.
  __device__ void start(int end = INT_MAX) {
#pragma unroll 1
    while (slot_ < slots_ - 1 && static_cast<int>(fetched_ / kSides + 1) * Keys <= end) fetch();
  }

  /// Before the first `next`: the slot that `start` has filled with a side of this token, or null.
  __device__ std::byte* slot_of(int position, int side) const {
    const int slot = (position - first_key()) / Keys * kSides + side;
    return slot < slot_ ? shared_ + slot * kSlotBytes : nullptr;
  }

  /// Has L2 fetch the tokens of the last two pages, for which there may be no slot yet.
  __device__ void ask_for_rest() const {
    const int page = (block_.end - 1) / kPageTokens - threadIdx.x / 128;
    if (page < block_.oldest / kPageTokens) return;
    const std::byte* head = cached_head(cache_, table_[page], block_.kv_head);
    for (int i = threadIdx.x % 128 * 128; i < kHeadBytes; i += 128 * 128) prefetch_to_l2(head + i);
  }

  /// Waits for the oldest slot, and refills the one before it. It is a barrier for the block.
  __device__ Shared next() {
    slots_ == 3 ? await_copies<1>() : await_copies<0>();
    __syncthreads();
    fetch();
    return shared_address(shared_) + slot_ * kSlotBytes;
  }

 private:
  static constexpr int kSides = sides_of(Channels);
  static constexpr int kTokensAtOnce = kOrderedThreads / 8;
  static constexpr int kTokenValues = kSides * Channels;
  static constexpr int kHeadBytes = PagedCache{.channels = Channels, .int8 = Int8}.head_bytes();

  /// What no query sees becomes zeros, since a stale NaN would survive its weight of zero.
  __device__ void fetch() {
    const int first = fetched_ / kSides * Keys;
    if (first < block_.end) {
      const int token = threadIdx.x / 8;
      unsigned places[Keys / kTokensAtOnce];  // among the tokens of all pages
#pragma unroll
      for (int i = 0; i < Keys / kTokensAtOnce; ++i) {
        const int key = min(first + token + i * kTokensAtOnce, block_.end - 1);
        places[i] = table_[key >> shift_] << shift_ | (key & ((1 << shift_) - 1));
      }
      std::byte* to = shared_ + slot_ * kSlotBytes + swizzled<Channels>(token, threadIdx.x % 8);
#pragma unroll
      for (int i = 0; i < Keys / kTokensAtOnce; ++i) {
        const int key = first + token + i * kTokensAtOnce;
        const uint64_t head = places[i] / kPageTokens * cache_.kv_heads + block_.kv_head;
        fetch_token(
            to + i * kTokensAtOnce * Channels * 2, cache_.data + head * kHeadBytes,
            places[i] % kPageTokens * kTokenValues + fetched_ % kSides * Channels + threadIdx.x % 8 * 8,
            key >= block_.oldest && key < block_.end);
      }
    }
    end_copy_group();
    ++fetched_;
    if (++slot_ == slots_) slot_ = 0;
  }

  /// A thread takes eight values of every 64, from the page's value `index` on.
  __device__ void fetch_token(std::byte* to, const std::byte* head, int index, bool seen) const {
    const auto* scales =
        reinterpret_cast<const Bf16*>(head + kPageTokens * kTokenValues) + index / kInt8Group;
#pragma unroll
    for (int i = 0; i < Channels; i += 64) {
      if constexpr (Int8) {
        const uint2 codes = __ldcg(reinterpret_cast<const uint2*>(head + index + i));
        const Bf16 scale = __ldcg(scales + i / kInt8Group);
        *reinterpret_cast<uint4*>(to + 2 * i) = widened(codes, seen ? scale : 0);
      } else {
        copy_async_or_zero(shared_address(to) + 2 * i, head + 2 * index + 2 * i, seen);
      }
    }
  }

  const PagedCache& cache_;
  const QueryBlock& block_;
  const int32_t* table_;  // of pages, or of the places of blocks
  int shift_;             // from a key to its entry there
  std::byte* shared_;
  int slots_;
  unsigned fetched_;  // counts through the sides of every `Keys` tokens
  int slot_ = 0;      // the next to fill
};

}  // namespace ingot::cuda
