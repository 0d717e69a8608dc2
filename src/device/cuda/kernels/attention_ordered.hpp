// Attention that sums a row's keys in one order, whatever else is in the step. It serves latent and indexed
// caches, and every cache where the device is deterministic.
#pragma once

#include "device/cuda/kernels/attention.hpp"

namespace ingot::cuda {

constexpr int kOrderedQueries =
    32;  // in a block: the heads that share a cached one, of one row after another
constexpr int kMostBlockKeys = 128;  // that a block takes at a time

/// As many as `attention_wgmma.cu` takes.
constexpr int block_keys_of(int channels) {
  return channels <= 128 ? kMostBlockKeys : 64;
}

/// Where attention is deterministic, the keys up to each of these ends are weighed by themselves, and the
/// results are merged in order. So any of them may go to a block of its own.
constexpr int end_of_fixed_split(int key) {
  return (key | (key < 8192 ? 511 : 1023)) + 1;
}

/// A tile's rows with a split of their keys. The splits of a tile are neighbours in their list.
/// Where a tile has one row and its attention has chosen blocks, keys are counted through those alone.
struct alignas(16) KeyRun {
  PrefillTile tile;       // without rows in an unused entry
  int32_t first_key = 0;  // a multiple of `block_keys_of`
  int32_t end_key = 0;
  int32_t first_partial = 0;  // if there are splits: that of the first one's first row
};

struct OrderedWork {
  const KeyRun* runs = nullptr;
  int run_count = 0;
  int most_rows = 0;  // in a run
  bool split = false;
  const int32_t* tables = nullptr;
  const RowPlace* places = nullptr;
  const Bf16* queries = nullptr;  // from `prepare_heads`; null if each run is a segment of one row
  float* partials = nullptr;      // [split and row][head][value channels | base, total, padding]
};

/// Unless it `merges`, the results of split keys stay in `partials`.
void attend_in_order(const Queue& queue, const Attention& attention, const OrderedWork& work,
                     bool merges = true);

}  // namespace ingot::cuda
