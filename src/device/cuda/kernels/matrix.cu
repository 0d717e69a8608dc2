#include <cuda_fp16.h>

#include "device/cuda/kernels/cell.cuh"

namespace ingot::cuda {
namespace {

constexpr int kThreads = 256;

__device__ std::byte* unit_of(const Matrix& matrix, int row, int column) {
  return matrix.data +
         (int64_t{row / kTileRows} * matrix.units() + column / kUnitColumns) * matrix.unit_bytes();
}

__device__ uint4* bf16_cell(void* values, int columns, int row, int column) {
  return reinterpret_cast<uint4*>(static_cast<Bf16*>(values) + int64_t{row} * columns + column);
}

__device__ void write_cell(const Cell& cell, uint4* to) {
  to[0] = {cell.pairs[0], cell.pairs[1], cell.pairs[2], cell.pairs[3]};
  to[1] = {cell.pairs[4], cell.pairs[5], cell.pairs[6], cell.pairs[7]};
}

__device__ Cell cell_at(const Matrix& matrix, int row, int column) {
  if (!matrix.quantized()) {
    const uint4* from = bf16_cell(matrix.data, matrix.columns, row, column);
    return make_cell(from[0], from[1]);
  }
  const std::byte* unit = unit_of(matrix, row, column);
  const int cell = column % kUnitColumns / kCellColumns;
  row %= kTileRows;
  const int words = matrix.scale_words;
  Cell result = matrix.codes == Codes::int4   ? read_cell<Codes::int4>(unit, words, row, cell)
                : matrix.codes == Codes::int8 ? read_cell<Codes::int8>(unit, words, row, cell)
                : matrix.codes == Codes::fp4  ? read_cell<Codes::fp4>(unit, words, row, cell)
                                              : read_cell<Codes::fp8>(unit, words, row, cell);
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

  __device__ bool float_codes() const { return source.format.codec != Codec::affine; }
  __device__ int centre() const { return float_codes() ? 0 : 1 << (source.format.bits - 1); }

  __device__ int code(int64_t index) const {
    const int bits = source.format.bits;
    const int64_t bit = index * bits;
    uint32_t window = 0;
    if (source.data == nullptr) {
      window = static_cast<uint32_t>(mix_bits(seed + index));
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
    if (float_codes()) return {scale_of(source.format.codec, static_cast<uint8_t>(source.scales[group])), 0};
    return {number(source.scales, group), number(source.offsets, group)};
  }

  __device__ float value(int64_t index) const {
    if (source.format.bits != 0) {
      const float2 line = affine(index);
      const int stored = code(index);
      if (float_codes())
        return (source.format.bits == 4 ? fp4_to_float(stored) : fp8_to_float(stored)) * line.x;
      return static_cast<float>(stored) * line.x + line.y;
    }
    if (source.data != nullptr) return number(source.data, index);
    return static_cast<float>(static_cast<int32_t>(mix_bits(seed + index))) * 0x1p-31F * 1.732F *
           source.spread;
  }
};

__global__ void pack_kernel(SourceRows source, Matrix matrix, RowPlacement placement) {
  await_previous();
  const int column = static_cast<int>(blockIdx.y * kThreads + threadIdx.x) * kCellColumns;
  if (column >= source.columns) return;
  const int row = placement(source.first + static_cast<int>(blockIdx.x));
  const int64_t index = int64_t{blockIdx.x} * source.columns + column;
  const SourceReader reader{source, mix_bits(reinterpret_cast<uint64_t>(matrix.data) + row)};
  if (!matrix.quantized()) {
    const auto value = [&](int i) { return column + i < source.columns ? reader.value(index + i) : 0.0F; };
    Cell cell;
#pragma unroll
    for (int pair = 0; pair < kCellColumns / 2; ++pair)
      cell.pairs[pair] = make_pair(value(2 * pair), value(2 * pair + 1));
    write_cell(cell, bf16_cell(matrix.data, matrix.columns, row, column));
    return;
  }
  std::byte* unit = unit_of(matrix, row, column);
  const int cell = column % kUnitColumns / kCellColumns;
  auto* words = reinterpret_cast<uint32_t*>(unit + codes_offset(matrix.codes, row % kTileRows, cell));
  const int columns_per_word = 32 / bits_of(matrix.codes);
  for (int first = 0; first < kCellColumns; first += columns_per_word) {
    uint32_t word = 0;
    for (int i = first; i < first + columns_per_word; ++i)
      word |= encode(matrix.codes, i, reader.code(index + i));
    *words++ = word;
  }
  // Cells that share a scale write the same one.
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

/// A block takes four units of a tile.
__global__ void expand_kernel(Matrix matrix, int first, Bf16* out) {
  let_next_start();
  const int row = static_cast<int>(blockIdx.y * kTileRows + threadIdx.x / 16);
  const int column = static_cast<int>(blockIdx.x * 16 + threadIdx.x % 16) * kCellColumns;
  const Cell cell = cell_at(matrix, first + row, min(column, matrix.columns - kCellColumns));
  await_previous();
  // Neighbours swap halves, so that each store fills whole 32-byte sectors.
  const bool odd = threadIdx.x % 2 != 0;
  uint32_t stores[2][4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t received = __shfl_xor_sync(kWholeWarp, odd ? cell.pairs[i] : cell.pairs[4 + i], 1);
    stores[0][i] = odd ? received : cell.pairs[i];
    stores[1][i] = odd ? cell.pairs[4 + i] : received;
  }
  if (column >= matrix.columns) return;
  uint4* to = bf16_cell(out, matrix.columns, row, column) - (odd ? 1 : 0);
  to[0] = {stores[0][0], stores[0][1], stores[0][2], stores[0][3]};
  to[2] = {stores[1][0], stores[1][1], stores[1][2], stores[1][3]};
}

__global__ void embed_kernel(Matrix table, const int32_t* tokens, const int32_t* last_samples, float scale,
                             float* out) {
  await_previous();
  let_next_start();
  int token = tokens[blockIdx.x];
  if (token < 0) token = last_samples[-1 - token];
  for (int column = threadIdx.x * kCellColumns; column < table.columns; column += kThreads * kCellColumns) {
    const Cell cell = cell_at(table, token, column);
    auto* to = reinterpret_cast<float4*>(out + int64_t{blockIdx.x} * table.columns + column);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float2 first = split_pair(cell.pairs[2 * i]);
      const float2 second = split_pair(cell.pairs[2 * i + 1]);
      to[i] = {first.x * scale, first.y * scale, second.x * scale, second.y * scale};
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
