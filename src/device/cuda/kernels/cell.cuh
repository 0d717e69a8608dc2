// A cell: the 16 weights of a row in a unit that one lane feeds to the tensor cores. Pair j of cell c is
// columns 8j + 2c and the next. Its codes are ordered so that a shift and a mask yield a pair.
#pragma once

#include "device/cuda/kernels/matrix.hpp"
#include "device/cuda/kernels/primitives.cuh"

namespace ingot::cuda {

template <class To, class From>
__device__ To bit_cast(const From& from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

struct Cell {
  uint32_t pairs[kCellColumns / 2];
};

/// In the unit, of the cell's weight number `index`.
__device__ inline int column_of(int cell, int index) {
  return index / 2 * 8 + 2 * cell + index % 2;
}

/// The bit at which the code of a cell's weight starts, counted through the cell's words. FP4 codes only
/// share the word.
__device__ inline int code_position(int bits, int index) {
  const int pair = index / 2;
  const int pairs_per_word = 16 / bits;
  return pair / pairs_per_word * 32 + pair % pairs_per_word * bits + index % 2 * 16;
}

/// In each half of a word, FP4 pair p has its sign at bit 15 - p and its three other bits from here on.
__device__ inline int fp4_magnitude_position(int pair) {
  return (0x3096 >> (4 * pair)) & 15;
}

/// The bits that a weight's code contributes to its word.
__device__ inline uint32_t encode(Codes codes, int index, int code) {
  if (codes == Codes::fp4) {
    const int pair = index / 2 % 4;
    return static_cast<uint32_t>(code / 8 << (15 - pair) | code % 8 << fp4_magnitude_position(pair))
           << (index % 2 * 16);
  }
  return static_cast<uint32_t>(code) << (code_position(bits_of(codes), index) % 32);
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

__device__ inline std::byte* unit_of(const Matrix& matrix, int row, int column) {
  return matrix.data +
         (int64_t{row / kTileRows} * matrix.units() + column / kUnitColumns) * matrix.unit_bytes();
}

__device__ inline int codes_offset(Codes codes, int row, int cell) {
  return (row * 4 + cell) * 2 * bits_of(codes);
}

/// For a quarter of the unit's columns. The order lets a reader take one word for two that are the same.
__device__ inline int scale_offset(Codes codes, int scale_words, int row, int quarter) {
  const int word = is_affine(codes) ? quarter / 2 : quarter % 2;
  const int half = is_affine(codes) ? 0 : quarter / 2;
  return codes_offset(codes, kTileRows, 0) + 4 * (row * scale_words + word * (scale_words - 1)) + 2 * half;
}

/// What the plain value of a row's codes is multiplied by, from any unit of a matrix that is `row_scaled`.
__device__ inline float fp8_row_scale(const std::byte* unit, int row) {
  constexpr float kFactor = power_of_two(127 + kShortfall - code_exponent(Codes::fp8));
  return kFactor * split_pair(*reinterpret_cast<const Bf16*>(unit + scale_offset(Codes::fp8, 1, row, 0))).x;
}

/// Dequantizes a cell, in global or shared memory, but for the shortfall. The scale words are the first and
/// the last of its row.
template <Codes Kind>
__device__ Cell read_cell(const std::byte* codes, const std::byte* first_scales,
                          const std::byte* last_scales) {
  constexpr int kBits = bits_of(Kind);
  struct alignas(2 * kBits) Words {
    uint32_t words[kBits / 2];
  };
  const Words cell = *reinterpret_cast<const Words*>(codes);
  const __nv_bfloat162 lines[2] = {*reinterpret_cast<const __nv_bfloat162*>(first_scales),
                                   *reinterpret_cast<const __nv_bfloat162*>(last_scales)};
  Cell result;
#pragma unroll
  for (int pair = 0; pair < kCellColumns / 2; ++pair) {
    const auto code =
        bit_cast<__nv_bfloat162>(decode<Kind>(cell.words[pair / (16 / kBits)], pair % (16 / kBits)));
    __nv_bfloat162 line = lines[is_affine(Kind) ? pair / 4 : pair / 2 % 2];
    if (Kind == Codes::int4 && pair % 2 != 0)
      line = __hmul2(line, bit_cast<__nv_bfloat162>(0x3f803d80U));  // a sixteenth
    result.pairs[pair] = bit_cast<uint32_t>(
        is_affine(Kind) ? __hfma2(code, __low2bfloat162(line), __high2bfloat162(line))
                        : __hmul2(code, pair < 4 ? __low2bfloat162(line) : __high2bfloat162(line)));
  }
  return result;
}

template <Codes Kind>
__device__ Cell read_cell(const std::byte* unit, int scale_words, int row, int cell) {
  const std::byte* scales = unit + scale_offset(Kind, scale_words, row, 0);
  return read_cell<Kind>(unit + codes_offset(Kind, row, cell), scales, scales + 4 * (scale_words - 1));
}

/// A tile's part in a unit, as the tensor cores' operand for each 16 columns.
using Fragments = uint32_t[4][4];

__device__ inline void interleave(const Cell& upper, const Cell& lower, Fragments& fragments) {
#pragma unroll
  for (int i = 0; i < 16; ++i) fragments[i / 4][i % 4] = (i % 2 == 0 ? upper : lower).pairs[i / 2];
}

/// From 16 lines of bf16 in shared memory.
__device__ inline void read_lines(Shared lines, Fragments& fragments) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int i = 0; i < 4; ++i) load_fragments(fragments[i], lines + line_piece(lane % 16, 2 * i + lane / 16));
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
