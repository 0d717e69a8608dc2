#include "device/cuda/kernels/packing.cuh"

namespace ingot::cuda {
namespace {

constexpr int kThreads = 256;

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
  const WeightFormat& format;
  uint64_t seed;

  __device__ float float_in(const std::byte* data, int64_t index) const {
    return stored_float(format.type, data + index * size_of(format.type));
  }

  __device__ float number(int64_t index) const {
    if (source.data != nullptr) return float_in(source.data, index);
    return static_cast<float>(static_cast<int32_t>(mix_bits(seed + index))) * 0x1p-31F * 1.732F *
           source.spread;
  }

  __device__ int code(int64_t index) const {
    const int bits = format.bits;
    const int64_t bit = index * bits;
    uint32_t window = 0;
    if (source.data == nullptr) {
      window = static_cast<uint32_t>(mix_bits(seed + index));
      if (format.row_scaled && window % 128 == 127) --window;  // which FP8 tensor cores read as NaN
    } else {
      const auto* bytes = reinterpret_cast<const uint8_t*>(source.data) + bit / 8;
      window = (bytes[0] | (bit % 8 + bits > 8 ? bytes[1] << 8 : 0)) >> (bit % 8);
    }
    return static_cast<int>(window & ((1 << bits) - 1));
  }

  __device__ float2 line(int64_t index) const {
    if (source.data == nullptr) {
      if (format.has_byte_scales()) return {source.spread / (format.bits == 4 ? 2.9F : 100), 0};
      const auto centre = static_cast<float>(centre_of(format));
      const float scale = source.spread * 1.732F / centre;
      return {scale, scale * (0.5F - centre)};
    }
    const int64_t group = index / format.group;
    if (format.has_byte_scales()) {
      const float factor =
          format.has_factors ? reinterpret_cast<const float*>(source.factors)[index / source.columns] : 1;
      return {factor * scale_of(format.codec, static_cast<uint8_t>(source.scales[group])), 0};
    }
    const float scale = float_in(source.scales, group);
    return format.affine() ? float2{scale, float_in(source.offsets, group)} : centred_line(format, scale);
  }
};

__global__ void pack_kernel(SourceRows source, Matrix matrix, RowPlacement placement) {
  await_previous();
  const int column = static_cast<int>(blockIdx.y * kThreads + threadIdx.x) * kCellColumns;
  if (column >= matrix.columns) return;
  const int row = placement(source.first + static_cast<int>(blockIdx.x));
  const SourceReader reader{source, source.format, mix_bits(reinterpret_cast<uint64_t>(matrix.data) + row)};
  pack_cell(reader, int64_t{blockIdx.x} * source.columns + column, source.columns, matrix, row, column);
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
