// Writing a matrix in the GPU's layout, from weights that a reader gives by their index.
//
// A reader has a `format`, and these: `code(index)`; `line(index)`, the scale and offset of that code's
// group; and for a format of floats, `number(index)`.
#pragma once

#include <cuda_fp16.h>

#include "device/cuda/kernels/cell.cuh"

namespace ingot::cuda {

__device__ inline float stored_float(FloatType type, const std::byte* at) {
  if (type == FloatType::f32) return *reinterpret_cast<const float*>(at);
  if (type == FloatType::f16) return __half2float(*reinterpret_cast<const __half*>(at));
  return split_pair(*reinterpret_cast<const Bf16*>(at)).x;
}

__device__ inline int centre_of(const WeightFormat& format) {
  return format.has_byte_scales() ? 0 : 1 << (format.bits - 1);
}

/// For a format of integers that stores no offset.
__device__ inline float2 centred_line(const WeightFormat& format, float scale) {
  return {scale, format.codec == Codec::iq4 ? 0 : -scale * static_cast<float>(centre_of(format))};
}

/// As a matrix of these codes holds it. FP4 has every integer up to 4, and so takes centred codes of 3 bits.
__device__ inline int code_in(Codes codes, const WeightFormat& format, int stored) {
  return codes != Codes::fp4 || format.has_byte_scales() ? stored : 0x5420acde >> 4 * stored & 15;
}

__device__ inline float level_of(const WeightFormat& format, int stored) {
  if (format.has_byte_scales()) return format.bits == 4 ? fp4_to_float(stored) : fp8_to_float(stored);
  return static_cast<float>(format.codec == Codec::iq4 ? static_cast<int>(look_up_iq4(stored) % 256) - 128
                                                       : stored);
}

template <class Reader>
__device__ float value_of(const Reader& reader, int64_t index) {
  if (!reader.format.quantized()) return reader.number(index);
  const float2 line = reader.line(index);
  return level_of(reader.format, reader.code(index)) * line.x + line.y;
}

__device__ inline uint4* bf16_piece(void* values, int columns, int row, int column) {
  return reinterpret_cast<uint4*>(static_cast<Bf16*>(values) + int64_t{row} * columns + column);
}

/// Writes the cell that starts at `column`. The source has `columns`, and `index` is that column's in the
/// row.
template <class Reader>
__device__ void pack_cell(const Reader& reader, int64_t index, int columns, const Matrix& matrix, int row,
                          int column) {
  if (!matrix.quantized()) {
    const auto value = [&](int i) { return column + i < columns ? value_of(reader, index + i) : 0.0F; };
    const auto pair = [&](int i) { return make_pair(value(i), value(i + 1)); };
    for (int i = 0; i < kCellColumns; i += 8)
      *bf16_piece(matrix.data, matrix.columns, row, column + i) = {pair(i), pair(i + 2), pair(i + 4),
                                                                   pair(i + 6)};
    return;
  }
  std::byte* unit = unit_of(matrix, row, column);
  const int cell = column % kUnitColumns / kCellColumns;
  auto* words = reinterpret_cast<uint32_t*>(unit + codes_offset(matrix.codes, row % kTileRows, cell));
  const int columns_per_word = 32 / low_bits_of(matrix.codes);
  uint32_t high = 0;
  for (int first = 0; first < kCellColumns; first += columns_per_word) {
    uint32_t word = 0;
    for (int i = first; i < first + columns_per_word; ++i) {
      const int offset = column_of(cell, i) - cell * kCellColumns;
      if (column + offset >= columns) continue;
      const int code = code_in(matrix.codes, reader.format, reader.code(index + offset));
      word |= encode(matrix.codes, i, code);
      high |= static_cast<uint32_t>(code / 16) << high_position(matrix.codes, i);
    }
    *words++ = word;
  }
  std::byte* high_codes = unit + high_offset(matrix.codes, row % kTileRows, cell);
  if (matrix.codes == Codes::int5) *reinterpret_cast<uint16_t*>(high_codes) = high;
  if (matrix.codes == Codes::centred6) *reinterpret_cast<uint32_t*>(high_codes) = high;
  // The thread's scale is that of a quarter of the unit. Quarters that share one write the same.
  if (column >= columns) return;
  const float2 line = reader.line(index);
  const float rounded = split_pair(make_pair(line.x, 0)).x;
  const float factor = scalbnf(rounded, code_exponent(matrix.codes) - kShortfall);
  // If the scale was rounded, the middle code keeps its value.
  const float offset = line.y + (line.x - rounded) * static_cast<float>(centre_of(reader.format));
  std::byte* scale = unit + scale_offset(matrix.codes, matrix.scale_words, row % kTileRows, cell);
  if (is_affine(matrix.codes)) {
    *reinterpret_cast<uint32_t*>(scale) = make_pair(factor, scalbnf(offset, -kShortfall));
  } else {
    *reinterpret_cast<Bf16*>(scale) = make_pair(factor, 0);
  }
}

}  // namespace ingot::cuda
