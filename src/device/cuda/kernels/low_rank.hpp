// What LoRA adapters add to a matmul.
#pragma once

#include "device/cuda/kernels/matrix.hpp"

namespace ingot::cuda {

constexpr int kRankStep = 16;
constexpr int kUpRowStep = 32;
constexpr int kAdapterTileRows = 16;

/// One adapter's `LowRank` for one part of a matrix, in bf16.
struct LowRankPart {
  const Bf16* down = nullptr;  // [rank, the matrix's columns]
  const Bf16* up = nullptr;    // [rows, rank], with room for a multiple of `kUpRowStep` rows
  int rank = 0;                // a multiple of `kRankStep`; 0 if the adapter leaves the part alone
  int rows = 0;                // with any padding that follows them in the matrix
  RowPlacement placement;
};

/// Those of a whole matrix.
struct LowRanks {
  const LowRankPart* table = nullptr;  // [the base, and then each adapter][part]; null if there are none
  int parts = 0;
  int most_rank = 0;
  int most_rows = 0;
};

/// Some rows of a step that have the same adapter.
struct alignas(16) AdapterTile {
  int32_t adapter = 0;
  int32_t count = 0;  // 0 in an unused entry
  int32_t rows[kAdapterTileRows] = {};
};

struct AdapterTiles {
  const AdapterTile* tiles = nullptr;
  int count = 0;  // 0 if no row has an adapter
};

struct LowRankMatmul {
  LowRanks updates;
  const Bf16* input = nullptr;
  int columns = 0;
  Bf16* output = nullptr;  // gets zeros where there is no update
  int stride = 0;
  int32_t* input_done = nullptr;  // see `Matmul`
};

void multiply_low_ranks(const Queue& queue, const LowRankMatmul& matmul, const AdapterTiles& tiles);

}  // namespace ingot::cuda
