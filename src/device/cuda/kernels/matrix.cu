#include <cuda_fp16.h>

#include "device/cuda/kernels/cell.cuh"

namespace ingot::cuda {
namespace {

constexpr int kThreads = 256;

__device__ uint4* bf16_piece(void* values, int columns, int row, int column) {
  return reinterpret_cast<uint4*>(static_cast<Bf16*>(values) + int64_t{row} * columns + column);
}

template <Codes Kind = Codes::int2>
__device__ Cell quantized_cell(const Matrix& matrix, const std::byte* unit, int row, int cell) {
  if constexpr (Kind != Codes::fp8) {
    if (matrix.codes != Kind) return quantized_cell<next_after(Kind)>(matrix, unit, row, cell);
  }
  return read_cell<Kind>(unit, matrix.scale_words, row, cell);
}

/// `index` counts through the cells of the row.
__device__ Cell cell_at(const Matrix& matrix, int row, int index) {
  const int column = index / 4 * kUnitColumns;
  const int cell = index % 4;
  if (!matrix.quantized()) {
    const auto* from =
        reinterpret_cast<const uint32_t*>(bf16_piece(matrix.data, matrix.columns, row, column));
    Cell result;
#pragma unroll
    for (int pair = 0; pair < kCellColumns / 2; ++pair) result.pairs[pair] = from[4 * pair + cell];
    return result;
  }
  Cell result = quantized_cell(matrix, unit_of(matrix, row, column), row % kTileRows, cell);
#pragma unroll
  for (uint32_t& pair : result.pairs) pair = pair_fma(pair, 0x10001 * ((127 + kShortfall) << 7), 0);
  return result;
}

/// Reads a checkpoint's rows by their flat index.
struct SourceReader {
  const SourceRows& source;
  uint64_t seed;

  __device__ float number(const std::byte* data, int64_t index) const {
    if (source.format.type == FloatType::f32) return reinterpret_cast<const float*>(data)[index];
    if (source.format.type == FloatType::f16)
      return __half2float(reinterpret_cast<const __half*>(data)[index]);
    return split_pair(reinterpret_cast<const Bf16*>(data)[index]).x;
  }

  __device__ bool float_codes() const { return source.format.has_byte_scales(); }
  __device__ int centre() const { return float_codes() ? 0 : 1 << (source.format.bits - 1); }

  __device__ int code(int64_t index) const {
    const int bits = source.format.bits;
    const int64_t bit = index * bits;
    uint32_t window = 0;
    if (source.data == nullptr) {
      window = static_cast<uint32_t>(mix_bits(seed + index));
      if (source.format.row_scaled && window % 128 == 127) --window;  // which FP8 tensor cores read as NaN
    } else {
      const auto* bytes = reinterpret_cast<const uint8_t*>(source.data) + bit / 8;
      window = (bytes[0] | (bit % 8 + bits > 8 ? bytes[1] << 8 : 0)) >> (bit % 8);
    }
    return static_cast<int>(window & ((1 << bits) - 1));
  }

  /// The scale and the offset.
  __device__ float2 affine(int64_t index) const {
    if (source.data == nullptr) {
      if (float_codes()) return {source.spread / (source.format.bits == 4 ? 2.9F : 100), 0};
      const float scale = source.spread * 1.732F / static_cast<float>(centre());
      return {scale, scale * (0.5F - static_cast<float>(centre()))};
    }
    const int64_t group = index / source.format.group;
    if (float_codes()) {
      const float factor = source.format.has_factors
                               ? reinterpret_cast<const float*>(source.factors)[index / source.columns]
                               : 1;
      return {factor * scale_of(source.format.codec, static_cast<uint8_t>(source.scales[group])), 0};
    }
    const float scale = number(source.scales, group);
    if (source.format.affine()) return {scale, number(source.offsets, group)};
    return {scale, source.format.codec == Codec::iq4 ? 0 : -scale * static_cast<float>(centre())};
  }

  /// As a matrix of these codes holds it. FP4 has every integer up to 4, and so takes centred codes of 3
  /// bits.
  __device__ int code_in(Codes codes, int64_t index) const {
    if (codes != Codes::fp4 || float_codes()) return code(index);
    return 0x5420acde >> 4 * code(index) & 15;
  }

  __device__ float level(int stored) const {
    if (float_codes()) return source.format.bits == 4 ? fp4_to_float(stored) : fp8_to_float(stored);
    return static_cast<float>(
        source.format.codec == Codec::iq4 ? static_cast<int>(look_up_iq4(stored) % 256) - 128 : stored);
  }

  __device__ float value(int64_t index) const {
    if (source.format.bits != 0) {
      const float2 line = affine(index);
      return level(code(index)) * line.x + line.y;
    }
    if (source.data != nullptr) return number(source.data, index);
    return static_cast<float>(static_cast<int32_t>(mix_bits(seed + index))) * 0x1p-31F * 1.732F *
           source.spread;
  }
};

__global__ void pack_kernel(SourceRows source, Matrix matrix, RowPlacement placement) {
  await_previous();
  const int column = static_cast<int>(blockIdx.y * kThreads + threadIdx.x) * kCellColumns;
  if (column >= matrix.columns) return;
  const int row = placement(source.first + static_cast<int>(blockIdx.x));
  const int64_t index = int64_t{blockIdx.x} * source.columns + column;
  const SourceReader reader{source, mix_bits(reinterpret_cast<uint64_t>(matrix.data) + row)};
  if (!matrix.quantized()) {
    const auto value = [&](int i) { return column + i < source.columns ? reader.value(index + i) : 0.0F; };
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
      if (column + offset >= source.columns) continue;
      const int code = reader.code_in(matrix.codes, index + offset);
      word |= encode(matrix.codes, i, code);
      high |= static_cast<uint32_t>(code / 16) << high_position(matrix.codes, i);
    }
    *words++ = word;
  }
  std::byte* high_codes = unit + high_offset(matrix.codes, row % kTileRows, cell);
  if (matrix.codes == Codes::int5) *reinterpret_cast<uint16_t*>(high_codes) = high;
  if (matrix.codes == Codes::centred6) *reinterpret_cast<uint32_t*>(high_codes) = high;
  // The thread's scale is that of a quarter of the unit. Quarters that share one write the same.
  if (column >= source.columns) return;
  const float2 line = reader.affine(index);
  const float rounded = split_pair(make_pair(line.x, 0)).x;
  const float factor = scalbnf(rounded, code_exponent(matrix.codes) - kShortfall);
  // If the scale was rounded, the middle code keeps its value.
  const float offset = line.y + (line.x - rounded) * static_cast<float>(reader.centre());
  std::byte* scale = unit + scale_offset(matrix.codes, matrix.scale_words, row % kTileRows, cell);
  if (is_affine(matrix.codes)) {
    *reinterpret_cast<uint32_t*>(scale) = make_pair(factor, scalbnf(offset, -kShortfall));
  } else {
    *reinterpret_cast<Bf16*>(scale) = make_pair(factor, 0);
  }
}

/// A block takes four units of a tile, and sorts their cells into lines in shared memory.
__global__ void expand_kernel(Matrix matrix, int first, Bf16* out) {
  __shared__ __align__(16) std::byte lines[kThreads / 4 * kLineBytes];
  let_next_start();
  const int tile_row = static_cast<int>(blockIdx.y) * kTileRows;
  const int index = min(static_cast<int>(blockIdx.x * 16 + threadIdx.x % 16), 4 * matrix.units() - 1);
  const Cell cell = cell_at(matrix, first + tile_row + threadIdx.x / 16, index);
#pragma unroll
  for (int pair = 0; pair < kCellColumns / 2; ++pair)
    reinterpret_cast<uint32_t*>(lines + line_piece(threadIdx.x / 4, pair))[threadIdx.x % 4] =
        cell.pairs[pair];
  __syncthreads();
  await_previous();
  const int column = static_cast<int>(blockIdx.x * 32 + threadIdx.x % 32) * 8;
  for (int i = threadIdx.x; i < 2 * kThreads && column < matrix.columns; i += kThreads) {
    *bf16_piece(out, matrix.columns, tile_row + i / 32, column) =
        *reinterpret_cast<const uint4*>(lines + line_piece(i / 8, i % 8));
  }
}

__global__ void embed_kernel(Matrix table, const int32_t* tokens, const int32_t* last_samples, float scale,
                             float* out) {
  await_previous();
  let_next_start();
  int token = tokens[blockIdx.x];
  if (token < 0) token = last_samples[-1 - token];
  for (int index = threadIdx.x; index < 4 * table.units(); index += kThreads) {
    const Cell cell = cell_at(table, token, index);
    float* unit = out + int64_t{blockIdx.x} * table.columns + index / 4 * kUnitColumns;
#pragma unroll
    for (int pair = 0; pair < kCellColumns / 2; ++pair) {
      const float2 values = split_pair(cell.pairs[pair]);
      *reinterpret_cast<float2*>(unit + column_of(index % 4, 2 * pair)) = {values.x * scale,
                                                                           values.y * scale};
    }
  }
}

}  // namespace

void pack_rows(const Queue& queue, const SourceRows& source, const Matrix& matrix, RowPlacement placement) {
  const dim3 grid(source.count, ceil_div(source.columns, kThreads * kCellColumns));
  launch<pack_kernel>(queue, grid, kThreads, 0, source, matrix, placement);
}

void expand_rows(const Queue& queue, const Matrix& matrix, int first, int count, Bf16* out) {
  const dim3 grid(ceil_div(matrix.units(), 4), count / kTileRows);
  launch<expand_kernel>(queue, grid, kThreads, 0, matrix, first, out);
}

void embed(const Queue& queue, const Matrix& table, const int32_t* tokens, const int32_t* last_samples,
           int rows, float scale, float* out) {
  launch<embed_kernel>(queue, rows, kThreads, 0, table, tokens, last_samples, scale, out);
}

}  // namespace ingot::cuda
