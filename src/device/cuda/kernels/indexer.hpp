// Chooses the blocks of keys that each row attends to.
#pragma once

#include "device/cuda/kernels/attention.hpp"
#include "device/cuda/kernels/delta.hpp"
#include "device/cuda/kernels/kept_rows.hpp"

namespace ingot::cuda {

/// See `op::ChooseBlocks`. A block's "place" is its page times the blocks in a page, plus its number there.
/// Queries and keys are f16, as the rounding of bf16 would change many choices.
struct Indexer {
  PagedCache keys;  // [place][channel]
  int heads = 0;
  int key_size = 0;
  int chosen = 0;
  Norm query_norm;
  Norm key_norm;
  const float* frequencies = nullptr;  // these three are as in `Attention`
  const float* axes = nullptr;
  int frequency_count = 0;
  float magnitude = 1;
  float* states = nullptr;
  const float* input = nullptr;
  int input_stride = 0;
  uint16_t* queries = nullptr;  // scratch, [row][head][channel]
  int32_t* output = nullptr;    // [row][chosen + 1]: places, of which only those that the row has are written

  constexpr int block_tokens() const { return kPageTokens / keys.index_keys; }
};

struct IndexWork {
  const DraftRow* rows = nullptr;
  const PrefillTile* tiles = nullptr;  // of all rows
  int tile_count = 0;
  const int32_t* tables = nullptr;
  const RowPlace* places = nullptr;
};

/// Scratch for the scores of some rows at a time.
struct BlockScores {
  float* values = nullptr;
  int rows = 0;
  int stride = 0;  // a multiple of 16
};

void choose_blocks(const Queue& queue, const Indexer& indexer, const IndexWork& work,
                   const DeltaWork& segments, const BlockScores& scores, int rows);

}  // namespace ingot::cuda
