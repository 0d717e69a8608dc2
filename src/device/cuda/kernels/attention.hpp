// The paged cache and the attention kernels.
#pragma once

#include <bit>

#include "device/cuda/kernels/rowwise.hpp"
#include "plan/batch.hpp"

namespace ingot::cuda {

constexpr int kPageTokens = 64;
constexpr int kInt8Group = 32;    // channels that share a scale in an int8 cache
constexpr int kChunkKeys = 16;    // what a warp takes at a time when decoding
constexpr int kDecodeHeads = 16;  // query heads in a decoding block
constexpr int kPrefillRows = 128;
constexpr int kLeastTileSplitKeys = 384;  // fewer do not repay their merging
constexpr int kMostTileBlocks = 4;        // that share those rows of one head
constexpr int kLargestHead = 512;
/// The output channels that a warp's registers hold. The two halves of a wider head each compute its scores.
constexpr int kWidestOutput = 256;

/// The most channels of a latent cache's key that are not its value too.
constexpr int kLatentKeyChannels = 64;

/// For `PagedCache::channels`: 1 if they are a latent's, which has no values beside its keys.
constexpr int sides_of(int channels) {
  return std::has_single_bit(static_cast<unsigned>(channels)) ? 2 : 1;
}

constexpr int value_channels_of(int channels) {
  return sides_of(channels) == 2 ? channels : channels - kLatentKeyChannels;
}

/// The keys and values of one layer: [page][kv head][token][key | value], in bf16. In an int8 cache, each
/// head's codes in a page are followed by their bf16 scales, in the same order.
struct PagedCache {
  std::byte* data = nullptr;
  int kv_heads = 0;
  int channels =
      0;  // the head size, padded with zeros to 64, 128, 256 or 512; or for a latent, to 192 or 576
  bool int8 = false;
  int group = 0;
  int pages = 0;
  int index_keys = 0;  // if set, a page has only so many keys of an `Indexer`

  constexpr int head_bytes() const {
    if (index_keys > 0) return index_keys * channels * 2;
    return kPageTokens * sides_of(channels) * (int8 ? channels + channels / kInt8Group * 2 : channels * 2);
  }
  constexpr int64_t page_bytes() const { return int64_t{kv_heads} * head_bytes(); }
};

struct Attention {
  PagedCache cache;
  int heads = 0;
  int head_size = 0;
  int value_size = 0;  // less only for a latent, by a multiple of 8
  bool deterministic = false;
  int window = 0;
  float scale = 0;  // of the scores, times log2(e)
  Norm query_norm;
  Norm key_norm;
  Norm value_norm;  // for a latent, its weights lie where its channels do in a padded key
  const float* sinks = nullptr;
  bool stores = true;
  bool sees_image = false;
  int gate_column = 0;                 // where the gates start in the input, or 0
  const float* frequencies = nullptr;  // those of a short sequence, and then those of a long one
  const float* axes = nullptr;         // of each frequency, as 0, 1 or 2
  int frequency_count = 0;             // even
  float magnitude = 1;
  QueryGrowth growth;
  /// If set, a row sees only the blocks at these places, as an `Indexer` leaves them.
  const int32_t* chosen = nullptr;
  int chosen_stride = 0;
  int block_tokens = 0;
  const Bf16* input = nullptr;  // [rows][queries | keys | values | gates]
  int input_stride = 0;
  Bf16* output = nullptr;
  int output_stride = 0;

  constexpr int heads_per_kv() const { return heads / cache.kv_heads; }
  constexpr int halves() const { return ceil_div(cache.channels, kWidestOutput); }
  /// The blocks that share one `DecodeSplit`.
  constexpr int decode_blocks() const {
    return cache.kv_heads * halves() * ceil_div(heads_per_kv(), kDecodeHeads);
  }
  /// The floats that a split leaves for each head: for each half, its output, largest score and total weight.
  constexpr int partial_floats() const { return cache.channels + 4 * halves(); }
};

struct alignas(16) RowPlace {
  Place place{};
  int16_t in_image = 0;
  int16_t is_long = 0;
};

/// A run of the keys of a one-row segment. The splits of a row are neighbours in their list.
struct alignas(16) DecodeSplit {
  int32_t row = 0;
  int32_t position = 0;
  int32_t table = 0;  // where its page table starts in `tables`
  int32_t first_chunk = 0;
  int32_t end_chunk = 0;
  int32_t index = 0;  // among the splits of its row
  int32_t count = 0;  // of those; 0 in an unused entry
};

struct DecodeWork {
  const DecodeSplit* splits = nullptr;
  int split_count = 0;
  const int32_t* tables = nullptr;
  const RowPlace* places = nullptr;
  float* partials = nullptr;    // [split][head][partial_floats]
  int32_t* arrivals = nullptr;  // [row][decode_blocks], zero between launches
  bool few_rows = false;        // so it waits for single loads, and not for bandwidth
};

/// Norms, applies RoPE, stores and attends, all in one kernel.
void attend_decode(const Queue& queue, const Attention& attention, const DecodeWork& work);

/// Up to `kPrefillRows` rows of a longer segment. Tiles too few to fill the GPU are each listed several times
/// in a row, once for each split of their keys.
struct alignas(16) PrefillTile {
  int32_t first_row = 0;
  int32_t rows = 0;
  int32_t position = 0;  // of the first
  int32_t table = 0;
  int32_t image_end = 0;  // the position after the image, if the rows are of one that they may see whole
  int32_t split = 0;
  int32_t splits = 1;
  int32_t ends_segment = 0;
};

struct PrefillWork {
  const PrefillTile* tiles = nullptr;
  int tile_count = 0;
  bool split = false;  // the keys of some tile are
  int rows = 0;        // of the step
  const int32_t* tables = nullptr;
  const RowPlace* places = nullptr;
  Bf16* queries = nullptr;      // scratch, [row][head][channels], with the scale of the scores
  float* partials = nullptr;    // if split: [tile][head][kPrefillRows * partial_floats]
  int32_t* arrivals = nullptr;  // if split: [tile][head][kMostTileBlocks], zero between launches
};

/// Norms, applies RoPE, stores, and leaves the queries in their scratch.
void prepare_heads(const Queue& queue, const Attention& attention, const PrefillWork& work);

/// Follows `prepare_heads`.
void attend_prefill(const Queue& queue, const Attention& attention, const PrefillWork& work);

constexpr bool suits_wgmma(const PagedCache& cache, int window) {
  return !cache.int8 && sides_of(cache.channels) == 2 && (window == 0 || window > kPageTokens);
}

/// Follows `prepare_heads` instead, where there is `Queue::wgmma`, a cache that suits it, and no split.
void attend_by_wgmma(const Queue& queue, const Attention& attention, const PrefillWork& work);

}  // namespace ingot::cuda
