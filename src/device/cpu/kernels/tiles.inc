// The kernels of AMX, over the tile instructions that amx.cpp defines and the tests emulate.
//
// A product takes four tiles of sums, two of inputs and two of weights. A tile of weights is half a strip, with
// a word for each output in each of its rows.

// clang-format off
#include "device/cpu/kernels/avx512.inc"
#include "device/cpu/kernels/vectors.inc"
#include "device/cpu/kernels/quantized_strip.inc"
#include "device/cpu/kernels/quantized_sums.inc"
#include "device/cpu/kernels/quantized_tile.inc"
// clang-format on

constexpr int kTileRows = 16;
constexpr int kInputTile = 4;
constexpr int kWeightTile = 6;
constexpr int kSumRowBytes = kPanelWidth * sizeof(float);

/// What `ldtilecfg` reads.
struct alignas(64) TileConfig {
  uint8_t palette = 1;
  uint8_t reserved[15] = {};
  uint16_t row_bytes[16] = {};
  uint8_t rows[16] = {};
};

/// Input tile i, and the sums 2i and 2i + 1, get `rows[i]` rows. A row of inputs has `input_bytes`.
void shape_tiles(const int (&rows)[2], int input_bytes) {
  TileConfig config;
  const auto shape = [&](int tile, int height, int bytes) {
    config.rows[tile] = height;
    config.row_bytes[tile] = height > 0 ? bytes : 0;
  };
  for (int i = 0; i < 2; ++i) {
    shape(2 * i, rows[i], sizeof(Floats));
    shape(2 * i + 1, rows[i], sizeof(Floats));
    shape(kInputTile + i, rows[i], input_bytes);
    shape(kWeightTile + i, input_bytes / 4, sizeof(Words));
  }
  configure_tiles(&config);
}

INGOT_INLINE void load_weight_tiles(const std::byte* words) {
  load_tile<kWeightTile>(words, kWordRowBytes);
  load_tile<kWeightTile + 1>(words + sizeof(Words), kWordRowBytes);
}

/// Writes the sums of input tile `Set` as rows of a panel.
template <int Set>
INGOT_INLINE void store_sum_tiles(void* out) {
  store_tile<2 * Set>(out, kSumRowBytes);
  store_tile<2 * Set + 1>(static_cast<std::byte*>(out) + sizeof(Floats), kSumRowBytes);
}

// clang-format off
#include "device/cpu/kernels/tile_floats.inc"
#include "device/cpu/kernels/tile_codes.inc"
// clang-format on
