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

/// The bits of a code that lie in the first plane.
constexpr int low_bits_of(Codes codes) {
  return codes == Codes::int5 || codes == Codes::centred6 ? 4 : bits_of(codes);
}

/// Such codes become bytes first, a quad at a time: the four weights of two pairs.
constexpr bool goes_through_bytes(Codes codes) {
  return codes == Codes::iq4 || low_bits_of(codes) != bits_of(codes);
}

__device__ inline int byte_in_quad(int index) {
  return index / 2 % 2 + index % 2 * 2;
}

/// The bit at which the code of a cell's weight starts, counted through the cell's words. FP4 codes only
/// share the word.
__device__ inline int code_position(Codes codes, int index) {
  if (codes == Codes::iq4) return index / 4 * 16 + 4 * byte_in_quad(index);
  if (goes_through_bytes(codes)) return index / 8 * 32 + 8 * byte_in_quad(index) + index / 4 % 2 * 4;
  const int bits = bits_of(codes);
  const int pair = index / 2;
  const int pairs_per_word = 16 / bits;
  return pair / pairs_per_word * 32 + pair % pairs_per_word * bits + index % 2 * 16;
}

/// Likewise in the second plane.
__device__ inline int high_position(Codes codes, int index) {
  const int byte = byte_in_quad(index);
  return codes == Codes::int5 ? byte % 2 * 8 + byte / 2 * 4 + index / 4 : 8 * byte + index / 4 * 2;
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
  return static_cast<uint32_t>(code % (1 << low_bits_of(codes))) << (code_position(codes, index) % 32);
}

/// A code's bits go to the low end of a bf16, where subnormals and the first normals continue one straight
/// line. That reads as its value times 2 to the minus this, which the stored scale makes up for.
constexpr int code_exponent(Codes codes) {
  return codes == Codes::fp4 ? 126 : codes == Codes::fp8 ? 120 : 133;
}

/// So that those scales stay finite, `read_cell` gives weights that are too small by 2 to this power.
constexpr int kShortfall = 24;

constexpr float shortfall_of(Codes codes) {
  return codes == Codes::bf16 ? 1 : 1 << kShortfall;
}

/// Four of `kIq4Levels`, each plus 128.
consteval uint32_t iq4_word(int first) {
  uint32_t word = 0;
  for (int i = 0; i < 4; ++i) word |= static_cast<uint32_t>(kIq4Levels[first + i] + 128) << 8 * i;
  return word;
}

/// The bytes of the levels that the four lowest nibbles name.
__device__ inline uint32_t look_up_iq4(uint32_t nibbles) {
  constexpr uint32_t kWords[] = {iq4_word(0), iq4_word(4), iq4_word(8), iq4_word(12)};
  const uint32_t places = nibbles & 0x7777;
  return __byte_perm(__byte_perm(kWords[0], kWords[1], places), __byte_perm(kWords[2], kWords[3], places),
                     mask_and_fill(nibbles >> 1, 0x4444, 0x3210));
}

/// `high` has each weight's other bits in its byte.
template <Codes Kind>
__device__ uint32_t quad_of(uint32_t word, uint32_t high, int quad) {
  if constexpr (Kind == Codes::iq4) return look_up_iq4(word >> quad % 2 * 16);
  constexpr int kHighBits = bits_of(Kind) - 4;
  const int shift = 4 - quad * kHighBits;
  return mask_and_fill(shift < 0 ? high >> -shift : high << shift, kHighBits == 1 ? 0x10101010 : 0x30303030,
                       word >> quad % 2 * 4 & 0x0f0f0f0f);
}

/// The codes of a word's pair `pair`. Of 4-bit integers, the odd pairs are 16 times too large.
template <Codes Kind>
__device__ uint32_t decode(uint32_t word, int pair) {
  if constexpr (Kind == Codes::int2) return word >> 2 * pair & 0x00030003;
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
  return (row * 4 + cell) * 2 * low_bits_of(codes);
}

/// In the second plane.
__device__ inline int high_offset(Codes codes, int row, int cell) {
  return codes_offset(codes, kTileRows, 0) + (row * 4 + cell) * 2 * (bits_of(codes) - low_bits_of(codes));
}

/// For a quarter of the unit's columns. The order lets a reader take one word for two that are the same.
__device__ inline int scale_offset(Codes codes, int scale_words, int row, int quarter) {
  const int word = is_affine(codes) ? quarter / 2 : quarter % 2;
  const int half = is_affine(codes) ? 0 : quarter / 2;
  const int place = codes == Codes::int2 ? quarter : word * (scale_words - 1);
  return high_offset(codes, kTileRows, 0) + 4 * (row * scale_words + place) + 2 * half;
}

/// What the plain value of a row's codes is multiplied by, from any unit of a matrix that is `row_scaled`.
__device__ inline float fp8_row_scale(const std::byte* unit, int row) {
  constexpr float kFactor = power_of_two(127 + kShortfall - code_exponent(Codes::fp8));
  return kFactor * split_pair(*reinterpret_cast<const Bf16*>(unit + scale_offset(Codes::fp8, 1, row, 0))).x;
}

/// The codes of a cell, as pairs of tiny numbers.
template <Codes Kind>
__device__ Cell read_codes(const std::byte* codes, const std::byte* high_codes) {
  constexpr int kBits = low_bits_of(Kind);
  struct alignas(2 * kBits) Words {
    uint32_t words[kBits / 2];
  };
  const Words cell = *reinterpret_cast<const Words*>(codes);
  uint32_t high = 0;
  if constexpr (Kind == Codes::centred6) high = *reinterpret_cast<const uint32_t*>(high_codes);
  if constexpr (Kind == Codes::int5) {
    high = *reinterpret_cast<const uint16_t*>(high_codes);
    high |= high << 12;
  }
  Cell result;
#pragma unroll
  for (int pair = 0; pair < kCellColumns / 2; ++pair) {
    const uint32_t word = cell.words[pair / (16 / kBits)];
    if constexpr (goes_through_bytes(Kind)) {
      result.pairs[pair] = decode<Codes::int8>(quad_of<Kind>(word, high, pair / 2), pair % 2);
    } else {
      result.pairs[pair] = decode<Kind>(word, pair % (16 / kBits));
    }
  }
  return result;
}

/// Dequantizes a cell, in global or shared memory, but for the shortfall. The scale words are the first and
/// the last of its row.
template <Codes Kind>
__device__ Cell read_cell(const std::byte* codes, const std::byte* high_codes, const std::byte* first_scales,
                          const std::byte* last_scales) {
  using Pair = __nv_bfloat162;
  struct alignas(16) Lines {
    Pair at[4];
  };
  const Lines lines = Kind == Codes::int2 ? *reinterpret_cast<const Lines*>(first_scales)
                                          : Lines{{*reinterpret_cast<const Pair*>(first_scales),
                                                   *reinterpret_cast<const Pair*>(last_scales)}};
  Cell result = read_codes<Kind>(codes, high_codes);
#pragma unroll
  for (int pair = 0; pair < kCellColumns / 2; ++pair) {
    const auto code = bit_cast<Pair>(result.pairs[pair]);
    Pair line = lines.at[Kind == Codes::int2 ? pair / 2 : is_affine(Kind) ? pair / 4 : pair / 2 % 2];
    if (Kind == Codes::int4 && pair % 2 != 0)
      line = __hmul2(line, bit_cast<Pair>(0x3f803d80U));  // a sixteenth
    const auto own = [&](Pair both) { return pair < 4 ? __low2bfloat162(both) : __high2bfloat162(both); };
    Pair weights;
    if constexpr (is_affine(Kind)) {
      weights = __hfma2(code, __low2bfloat162(line), __high2bfloat162(line));
    } else if constexpr (goes_through_bytes(Kind)) {
      constexpr uint32_t kMinusCentre = 0x80008000 | 0x10001 * (Kind == Codes::iq4 ? 128 : 32);
      weights = __hfma2(code, own(line), own(__hmul2(line, bit_cast<Pair>(kMinusCentre))));
    } else {
      weights = __hmul2(code, own(line));
    }
    result.pairs[pair] = bit_cast<uint32_t>(weights);
  }
  return result;
}

template <Codes Kind>
__device__ Cell read_cell(const std::byte* unit, int scale_words, int row, int cell) {
  const std::byte* scales = unit + scale_offset(Kind, scale_words, row, 0);
  return read_cell<Kind>(unit + codes_offset(Kind, row, cell), unit + high_offset(Kind, row, cell), scales,
                         scales + 4 * (scale_words - 1));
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

constexpr Codes next_after(Codes codes) {
  return static_cast<Codes>(static_cast<int>(codes) + 1);
}

/// Calls `body.template operator()<Kind>()` for the matrix's codes.
template <Codes Kind = Codes::bf16, class Body>
void with_codes(const Matrix& matrix, Body body) {
  if (matrix.codes == Kind) return body.template operator()<Kind>();
  if constexpr (Kind != Codes::fp8) with_codes<next_after(Kind)>(matrix, body);
}

}  // namespace ingot::cuda
