// The tile instructions as Intel's manual defines them. Where the processor would fault, these trap.
#include "device/emulated_amx.hpp"

#ifdef __x86_64__

#include <immintrin.h>

#include <utility>

namespace ingot::cpu {
namespace {

using TileRow = uint32_t __attribute__((vector_size(64)));

struct EmulatedTile {
  TileRow data[16];
  int rows;
  int row_bytes;
};

thread_local EmulatedTile emulated_tiles[8];

EmulatedTile& configured(int tile) {
  if (emulated_tiles[tile].rows == 0) __builtin_trap();
  return emulated_tiles[tile];
}

void configure_tiles(const void* config) {
  const auto* bytes = static_cast<const uint8_t*>(config);
  for (int tile = 0; tile < 8; ++tile) {
    emulated_tiles[tile] = {.rows = bytes[48 + tile], .row_bytes = bytes[16 + 2 * tile]};
    if ((emulated_tiles[tile].rows == 0) != (emulated_tiles[tile].row_bytes == 0)) __builtin_trap();
  }
}

void release_tiles() {
  for (EmulatedTile& tile : emulated_tiles) tile.rows = 0;
}

template <int Tile>
void zero_tile() {
  for (TileRow& row : configured(Tile).data) row = TileRow{};
}

template <int Tile>
void load_tile(const void* from, int64_t row_bytes) {
  EmulatedTile& tile = configured(Tile);
  for (int row = 0; row < tile.rows; ++row)
    __builtin_memcpy(&tile.data[row], static_cast<const std::byte*>(from) + row * row_bytes, tile.row_bytes);
}

template <int Tile>
void store_tile(void* to, int64_t row_bytes) {
  const EmulatedTile& tile = configured(Tile);
  for (int row = 0; row < tile.rows; ++row)
    __builtin_memcpy(static_cast<std::byte*>(to) + row * row_bytes, &tile.data[row], tile.row_bytes);
}

/// `add(sums, inputs, weights)` takes one word of a row of inputs, in every lane.
template <class Add>
void add_products(EmulatedTile& sums, const EmulatedTile& inputs, const EmulatedTile& weights,
                  const Add& add) {
  if (sums.rows != inputs.rows || inputs.row_bytes != 4 * weights.rows || sums.row_bytes != weights.row_bytes)
    __builtin_trap();
  for (int row = 0; row < sums.rows; ++row) {
    for (int k = 0; k < weights.rows; ++k)
      sums.data[row] = add(sums.data[row], TileRow{} + inputs.data[row][k], weights.data[k]);
  }
}

template <int Sums, int Inputs, int Weights>
void add_bf16_products() {
  add_products(
      configured(Sums), configured(Inputs), configured(Weights), [](TileRow sums, TileRow x, TileRow w) {
        return TileRow(__m512(sums) +
                       (__m512(x << 16) * __m512(w << 16) + __m512(x & 0xffff0000) * __m512(w & 0xffff0000)));
      });
}

template <int Sums, int Inputs, int Weights>
void add_byte_products() {
  add_products(configured(Sums), configured(Inputs), configured(Weights),
               [](TileRow sums, TileRow x, TileRow w) {
                 return TileRow(_mm512_dpbusd_epi32(__m512i(sums), __m512i(w), __m512i(x)));
               });
}

#include "device/cpu/kernels/tiles.inc"

}  // namespace

constinit const MatrixKernels kEmulatedAmxKernels{"amx, emulated", multiply_codes, multiply_wide, split,
                                                  multiply_pairs};

}  // namespace ingot::cpu

#endif
