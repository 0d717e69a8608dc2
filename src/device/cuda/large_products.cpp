#include "device/cuda/large_products.hpp"

#include <algorithm>

namespace ingot::cuda {
namespace {

/// Such a product, a router's for one, has too few tiles for the large kernels, and each would take long.
bool is_small(const Matrix& matrix, int rows) {
  constexpr int64_t kMostMultiplications = 600 << 20;
  constexpr int kLeastUnits = 8;
  return !matrix.row_scaled && matrix.units() >= kLeastUnits &&
         int64_t{rows} * matrix.rows * matrix.columns <= kMostMultiplications;
}

}  // namespace

LargeProducts::LargeProducts(const Program& program, const Queue& queue) : program_(program), queue_(queue) {
  if (Blas::available()) blas_.emplace(program.workspace, program.workspace_bytes);
}

void LargeProducts::multiply(const Product& product, int rows) {
  if (is_small(product.matrix, rows)) return by_streaming(product, rows);
  if (const std::optional<GemmShape> shape = gemm_shape(product, rows)) return by_gemm(product, rows, *shape);
  by_library(product, rows);
}

void LargeProducts::multiply(const Experts& experts, int rows) const {
  const Gemm inner{.matrix = experts.gate_up,
                   .input = experts.input,
                   .bias = experts.gate_up_bias,
                   .gated = true,
                   .activation = experts.activation,
                   .limit = experts.limit,
                   .narrow = experts.inner,
                   .routing = experts.routing};
  const Gemm down{.matrix = experts.down,
                  .input = experts.inner,
                  .bias = experts.down_bias,
                  .narrow = experts.results,
                  .routing = experts.routing};
  for (const Gemm* gemm : {&inner, &down}) launch_gemm(*gemm, rows);
}

std::optional<GemmShape> LargeProducts::gemm_shape(const Product& product, int rows) const {
  constexpr int64_t kMostSplits = 12;
  const Matrix& matrix = product.matrix;
  if (!queue_.wgmma) return std::nullopt;
  // Partial sums are rounded to bf16, which a result in f32 must not be.
  const bool may_split = !product.gated && !(product.in_place() && product.output.wide != nullptr);
  const int64_t room = may_split ? program_.raw_values / rows / matrix.rows : 1;
  return choose_gemm_shape(queue_, matrix, product.gated, rows,
                           static_cast<int>(std::clamp<int64_t>(room, 1, kMostSplits)));
}

void LargeProducts::by_streaming(const Product& product, int rows) const {
  Product bare = product;
  bare.input_squares = bare.squares = nullptr;
  if (product.squares != nullptr) bare.output = {.narrow = program_.raw_product};
  cuda::multiply(queue_, bare, rows, choose_shape(queue_, bare, rows));
  if (product.squares != nullptr) finish_raw(product, rows);
}

void LargeProducts::by_gemm(const Product& product, int rows, const GemmShape& shape) const {
  const RowOutput& output = product.output;
  if (shape.splits > 1 || output.residual.wide != nullptr) {
    launch_gemm({.matrix = product.matrix, .input = product.input, .narrow = program_.raw_product}, rows,
                shape);
    return finish_raw(product, rows, shape.splits);
  }
  const Gemm gemm{.matrix = product.matrix,
                  .input = product.input,
                  .bias = output.bias,
                  .gated = product.gated,
                  .activation = product.activation,
                  .soft_cap = output.soft_cap,
                  .wide = output.wide,
                  .narrow = output.narrow};
  launch_gemm(gemm, rows, shape);
  if (output.soft_cap == 0 || output.wide != nullptr) return;
  const RowOutput capped{.soft_cap = output.soft_cap, .narrow = output.narrow};
  finish_rows(queue_, {{.narrow = output.narrow}, product.matrix.rows, capped}, nullptr, rows);
}

void LargeProducts::by_library(const Product& product, int rows) {
  const RowOutput& output = product.output;
  if (product.in_place()) {
    const bool wide = output.wide != nullptr;
    launch_library(product, rows, wide ? static_cast<void*>(output.wide) : output.narrow, wide);
    if (output.bias == nullptr && output.soft_cap == 0) return;
    return finish_rows(queue_, {{output.wide, output.narrow}, product.matrix.rows, output}, nullptr, rows);
  }
  launch_library(product, rows, program_.raw_product, false);
  if (!product.gated) return finish_raw(product, rows);
  activate_pairs(queue_, product.activation, program_.raw_product, output.bias, rows, product.matrix.rows / 2,
                 output.narrow);
}

void LargeProducts::finish_raw(const Product& product, int rows, int terms) const {
  finish_rows(queue_, {{.narrow = program_.raw_product}, product.matrix.rows, product.output, terms}, nullptr,
              rows);
}

void LargeProducts::launch_gemm(Gemm gemm, int rows, const GemmShape& shape) const {
  if (gemm.matrix.row_scaled) {
    gemm.rounded = program_.rounded;
    round_to_fp8(queue_, gemm.input, gemm.input_rows(rows), gemm.matrix.columns, gemm.rounded);
  }
  multiply_by_wgmma(queue_, gemm, rows, shape);
}

void LargeProducts::launch_library(const Product& product, int rows, void* output, bool wide) {
  const Matrix& matrix = product.matrix;
  // Rounding the rows up bounds how many recipes there are. The buffers have the room.
  BlasShape shape{round_up(rows, 16), matrix.rows, matrix.columns, matrix.rows, wide};
  if (!matrix.quantized()) {
    blas_->multiply(queue_, shape, product.input, reinterpret_cast<const Bf16*>(matrix.data), output);
    return;
  }
  shape.fp8 = matrix.row_scaled && queue_.fp8 && !wide;
  const void* input = product.input;
  if (shape.fp8) {
    round_to_fp8(queue_, product.input, rows, matrix.columns, program_.rounded);
    input = program_.rounded.codes;
    shape.columns = Fp8Rows::stride(matrix.columns);
  }
  const auto piece = static_cast<int>(program_.expanded_values / matrix.columns / kPadding * kPadding);
  for (int first = 0; first < matrix.rows; first += piece) {
    shape.outputs = std::min(piece, matrix.rows - first);
    if (shape.fp8) {
      expand_fp8_rows(queue_, matrix, first, shape.outputs, reinterpret_cast<uint8_t*>(program_.expanded));
    } else {
      expand_rows(queue_, matrix, first, shape.outputs, program_.expanded);
    }
    blas_->multiply(queue_, shape, input, program_.expanded,
                    static_cast<std::byte*>(output) + first * (wide ? sizeof(float) : sizeof(Bf16)));
  }
  if (shape.fp8) scale_fp8_product(queue_, matrix, program_.rounded, rows, static_cast<Bf16*>(output));
}

}  // namespace ingot::cuda
