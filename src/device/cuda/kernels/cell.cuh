// A cell: 16 consecutive weights of one row. Its codes are ordered so that a shift and a mask yield a pair.
#pragma once

#include "device/cuda/kernels/matrix.hpp"
#include "device/cuda/kernels/primitives.cuh"

namespace ingot::cuda {

struct Cell {
  uint32_t pairs[kCellColumns / 2];
};

__device__ inline Cell make_cell(uint4 first, uint4 second) {
  return {{first.x, first.y, first.z, first.w, second.x, second.y, second.z, second.w}};
}

/// The bit at which the code of a column starts, counted through the cell's words.
__device__ inline int code_position(int bits, int column) {
  const int pair = column / 2;
  const int pairs_per_word = 16 / bits;
  return pair / pairs_per_word * 32 + pair % pairs_per_word * bits + column % 2 * 16;
}

__device__ inline int codes_offset(int bits, int row, int cell) {
  return (row * 4 + cell) * 2 * bits;
}

__device__ inline int scale_offset(int bits, int scales_per_unit, int row, int cell) {
  return codes_offset(bits, kTileRows, 0) + 4 * (row * scales_per_unit + cell / 2 * (scales_per_unit - 1));
}

/// Dequantizes a cell of the unit at `unit`, in global or shared memory.
template <int Bits>
__device__ Cell read_cell(const std::byte* unit, int scales_per_unit, int row, int cell) {
  const uint32_t affine =
      *reinterpret_cast<const uint32_t*>(unit + scale_offset(Bits, scales_per_unit, row, cell));
  const uint32_t scale = __byte_perm(affine, 0, 0x1010);
  const uint32_t offset = __byte_perm(affine, 0, 0x3232);
  struct alignas(2 * Bits) Codes {
    uint32_t words[Bits / 2];
  };
  const Codes codes = *reinterpret_cast<const Codes*>(unit + codes_offset(Bits, row, cell));
  Cell result;
#pragma unroll
  for (int pair = 0; pair < kCellColumns / 2; ++pair) {
    const int position = code_position(Bits, 2 * pair);
    const uint32_t word = codes.words[position / 32] >> (position % 32);
    result.pairs[pair] = pair_fma(Bits == 4 ? pair_from_nibbles(word) : pair_from_bytes(word), scale, offset);
  }
  return result;
}

}  // namespace ingot::cuda
