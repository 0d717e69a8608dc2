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

/// The bit at which the code of a column starts, counted through the cell's words. FP4 codes only share the
/// word.
__device__ inline int code_position(int bits, int column) {
  const int pair = column / 2;
  const int pairs_per_word = 16 / bits;
  return pair / pairs_per_word * 32 + pair % pairs_per_word * bits + column % 2 * 16;
}

/// In each half of a word, FP4 pair p has its sign at bit 15 - p and its three other bits from here on.
__device__ inline int fp4_magnitude_position(int pair) {
  return (0x3096 >> (4 * pair)) & 15;
}

/// The bits that a column's code contributes to its word.
__device__ inline uint32_t encode(Codes codes, int column, int code) {
  if (codes == Codes::fp4) {
    const int pair = column / 2 % 4;
    return static_cast<uint32_t>(code / 8 << (15 - pair) | code % 8 << fp4_magnitude_position(pair))
           << (column % 2 * 16);
  }
  return static_cast<uint32_t>(code) << (code_position(bits_of(codes), column) % 32);
}

/// A code's bits go to the low end of a bf16, where subnormals and the first normals continue one straight
/// line. That reads as its value times 2 to the minus this, which the stored scale makes up for.
constexpr int code_exponent(Codes codes) {
  return is_affine(codes) ? 133 : codes == Codes::fp4 ? 126 : 120;
}

/// So that those scales stay finite, `read_cell` gives weights that are too small by 2 to this power.
constexpr int kShortfall = 24;

constexpr float shortfall_of(Codes codes) {
  return codes == Codes::bf16 ? 1 : 1 << kShortfall;
}

/// The codes of a word's pair `pair`. Of 4-bit integers, the odd pairs are 16 times too large.
template <Codes Kind>
__device__ uint32_t decode(uint32_t word, int pair) {
  if constexpr (Kind == Codes::int4) return word >> (pair / 2 * 8) & 0x000f000f << (pair % 2 * 4);
  if constexpr (Kind == Codes::int8) return __byte_perm(word, 0, pair == 0 ? 0x4240 : 0x4341);
  if constexpr (Kind == Codes::fp4) {
    const int shift = 6 - fp4_magnitude_position(pair);
    const uint32_t magnitude = (shift < 0 ? word >> -shift : word << shift) & 0x01c001c0;
    return pair == 0 ? word & 0x81c081c0 : mask_and_fill(word << pair, 0x80008000, magnitude);
  }
  const uint32_t high = pair == 0 ? word << 8 : word;
  return mask_and_fill(high, 0x80008000, (high >> 4) & 0x07f007f0);
}

__device__ inline int codes_offset(Codes codes, int row, int cell) {
  return (row * 4 + cell) * 2 * bits_of(codes);
}

__device__ inline int scale_offset(Codes codes, int scale_words, int row, int cell) {
  const int in_row = is_affine(codes) ? cell / 2 * 4 * (scale_words - 1) : (cell >> (2 - scale_words)) * 2;
  return codes_offset(codes, kTileRows, 0) + 4 * row * scale_words + in_row;
}

/// Dequantizes a cell of the unit at `unit`, in global or shared memory, but for the shortfall.
template <Codes Kind>
__device__ Cell read_cell(const std::byte* unit, int scale_words, int row, int cell) {
  constexpr int kBits = bits_of(Kind);
  using Scale = std::conditional_t<is_affine(Kind), uint32_t, Bf16>;
  const uint32_t line = *reinterpret_cast<const Scale*>(unit + scale_offset(Kind, scale_words, row, cell));
  const uint32_t scale = __byte_perm(line, 0, 0x1010);
  const uint32_t offset = is_affine(Kind) ? __byte_perm(line, 0, 0x3232) : 0;
  const uint32_t odd_scale = Kind == Codes::int4 ? pair_fma(scale, 0x3d803d80, 0) : scale;  // a sixteenth
  struct alignas(2 * kBits) Words {
    uint32_t words[kBits / 2];
  };
  const Words codes = *reinterpret_cast<const Words*>(unit + codes_offset(Kind, row, cell));
  Cell result;
#pragma unroll
  for (int pair = 0; pair < kCellColumns / 2; ++pair) {
    result.pairs[pair] = pair_fma(decode<Kind>(codes.words[pair / (16 / kBits)], pair % (16 / kBits)),
                                  pair % 2 == 0 ? scale : odd_scale, offset);
  }
  return result;
}

/// Calls `body.template operator()<Kind>()` for the matrix's codes.
template <class Body>
void with_codes(const Matrix& matrix, Body body) {
  if (matrix.codes == Codes::bf16) return body.template operator()<Codes::bf16>();
  if (matrix.codes == Codes::int4) return body.template operator()<Codes::int4>();
  if (matrix.codes == Codes::int8) return body.template operator()<Codes::int8>();
  if (matrix.codes == Codes::fp4) return body.template operator()<Codes::fp4>();
  return body.template operator()<Codes::fp8>();
}

}  // namespace ingot::cuda
