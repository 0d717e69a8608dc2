#include "device/cuda/large_matmuls.hpp"

#include <algorithm>

namespace ingot::cuda {
namespace {

/// Such a matmul, a router's for one, has too few tiles for the large kernels, and each would take long.
bool is_small(const Matrix& matrix, int rows) {
  constexpr int64_t kMostMultiplications = 600 << 20;
  constexpr int kLeastUnits = 8;
  return !matrix.row_scaled && matrix.units() >= kLeastUnits &&
         int64_t{rows} * matrix.rows * matrix.columns <= kMostMultiplications;
}

Gemm gemm_of(const Matmul& matmul) {
  return {.matrix = matmul.matrix,
          .input = matmul.input,
          .addend = matmul.addend,
          .bias = matmul.output.bias,
          .gated = matmul.gated,
          .activation = matmul.activation,
          .soft_cap = matmul.output.soft_cap,
          .f32 = matmul.output.f32,
          .bf16 = matmul.output.bf16,
          .skipped = matmul.skipped};
}

}  // namespace

bool needs_pass(const Matmul& matmul) {
  return !matmul.gated &&
         (!matmul.in_place() || (matmul.output.soft_cap != 0 && matmul.output.f32 == nullptr));
}

LargeMatmuls::LargeMatmuls(const Program& program, const Queue& queue) : program_(program), queue_(queue) {
  if (Blas::available()) blas_.emplace(program.workspace, program.workspace_bytes);
}

void LargeMatmuls::multiply(const Matmul& matmul, int rows) {
  if (is_small(matmul.matrix, rows)) return by_streaming(matmul, rows);
  if (const std::optional<GemmShape> shape = gemm_shape(matmul, rows)) return by_gemm(matmul, rows, *shape);
  by_library(matmul, rows);
}

void LargeMatmuls::multiply_in_splits(const Matmul& matmul, int rows) const {
  if (!queue_.wgmma || is_small(matmul.matrix, rows))
    return cuda::multiply(queue_, matmul, rows, choose_shape(queue_, matmul, rows));
  Gemm gemm = gemm_of(matmul);
  if (matmul.input_squares != nullptr) {
    float* factors = matmul.factors != nullptr ? matmul.factors : program_.factors;
    find_factors(queue_, matmul, rows, factors);
    gemm.factors = factors;
  }
  const Matrix& matrix = matmul.matrix;
  const bool has_room = int64_t{2} * rows * matrix.rows * matrix.fixed_splits <= program_.raw_values;
  const bool has_pass = needs_pass(matmul);
  const GemmShape shape =
      choose_fixed_gemm_shape(queue_, matrix, rows, has_pass && has_room && gemm.factors == nullptr);
  if (!has_pass) return launch_gemm(gemm, rows, shape);
  auto* raw = reinterpret_cast<float*>(program_.raw_result);
  RowPass pass{.input = {.f32 = raw},
               .stride = matrix.rows,
               .output = matmul.output,
               .terms = shape.splits,
               .squares = matmul.squares,
               .addend = matmul.addend};
  (shape.splits > 1 ? gemm.bias : pass.output.bias) = nullptr;
  (shape.splits > 1 ? gemm.addend : pass.addend) = nullptr;
  launch_gemm({.matrix = matrix,
               .input = gemm.input,
               .factors = gemm.factors,
               .addend = gemm.addend,
               .bias = gemm.bias,
               .f32 = raw},
              rows, shape);
  finish_rows(queue_, pass, nullptr, rows);
}

void LargeMatmuls::multiply(const Experts& experts, int rows) const {
  const Gemm inner{.matrix = experts.gate_up,
                   .input = experts.input,
                   .factors = experts.factors,
                   .bias = experts.gate_up_bias,
                   .gated = true,
                   .activation = experts.activation,
                   .limit = experts.limit,
                   .bf16 = experts.inner,
                   .routing = experts.routing};
  const Gemm down{.matrix = experts.down,
                  .input = experts.inner,
                  .bias = experts.down_bias,
                  .bf16 = experts.results,
                  .routing = experts.routing};
  for (const Gemm* gemm : {&inner, &down}) launch_gemm(*gemm, rows);
}

std::optional<GemmShape> LargeMatmuls::gemm_shape(const Matmul& matmul, int rows) const {
  constexpr int64_t kMostSplits = 12;
  const Matrix& matrix = matmul.matrix;
  if (!queue_.wgmma) return std::nullopt;
  // Partial sums are rounded to bf16, which a result in f32 must not be.
  const bool may_split =
      !matmul.gated && matmul.skipped == 0 && !(matmul.in_place() && matmul.output.f32 != nullptr);
  const int64_t room = may_split ? program_.raw_values / rows / matrix.rows : 1;
  return choose_gemm_shape(queue_, matrix, matmul.gated, rows,
                           static_cast<int>(std::clamp<int64_t>(room, 1, kMostSplits)));
}

void LargeMatmuls::by_streaming(const Matmul& matmul, int rows) const {
  Matmul bare = matmul;
  bare.squares = nullptr;
  if (matmul.squares != nullptr) {
    bare.output = {.bf16 = program_.raw_result};
    bare.addend = nullptr;
  }
  cuda::multiply(queue_, bare, rows, choose_shape(queue_, bare, rows));
  if (matmul.squares != nullptr) finish_raw(matmul, rows);
}

void LargeMatmuls::by_gemm(const Matmul& matmul, int rows, const GemmShape& shape) const {
  if (shape.splits > 1 || needs_pass(matmul)) {
    launch_gemm({.matrix = matmul.matrix, .input = matmul.input, .bf16 = program_.raw_result}, rows, shape);
    return finish_raw(matmul, rows, shape.splits);
  }
  launch_gemm(gemm_of(matmul), rows, shape);
}

void LargeMatmuls::by_library(const Matmul& matmul, int rows) {
  const RowOutput& output = matmul.output;
  if (matmul.in_place()) {
    const bool f32 = output.f32 != nullptr;
    launch_library(matmul, rows, f32 ? static_cast<void*>(output.f32) : output.bf16, f32);
    if (output.bias == nullptr && output.soft_cap == 0 && matmul.addend == nullptr) return;
    const RowPass pass{.input = {output.f32, output.bf16},
                       .stride = matmul.stride(),
                       .output = output,
                       .skipped = matmul.skipped,
                       .addend = matmul.addend};
    return finish_rows(queue_, pass, nullptr, rows);
  }
  launch_library(matmul, rows, program_.raw_result, false);
  if (!matmul.gated) return finish_raw(matmul, rows);
  const int stride = matmul.matrix.rows / (matmul.activation == Activation::relu ? 1 : 2);
  activate_pairs(queue_, matmul.activation, program_.raw_result, matmul.addend, output.bias, rows, stride,
                 output.bf16);
}

void LargeMatmuls::finish_raw(const Matmul& matmul, int rows, int terms) const {
  const RowPass pass{.input = {.bf16 = program_.raw_result},
                     .stride = matmul.matrix.rows,
                     .output = matmul.output,
                     .terms = terms,
                     .addend = matmul.addend};
  finish_rows(queue_, pass, nullptr, rows);
}

void LargeMatmuls::launch_gemm(Gemm gemm, int rows, const GemmShape& shape) const {
  if (gemm.matrix.row_scaled) {
    gemm.rounded = program_.rounded;
    round_to_fp8(queue_, gemm.input, gemm.input_rows(rows), gemm.matrix.columns, gemm.rounded);
  }
  multiply_by_wgmma(queue_, gemm, rows, shape);
}

void LargeMatmuls::launch_library(const Matmul& matmul, int rows, void* output, bool f32) {
  const Matrix& matrix = matmul.matrix;
  // Rounding the rows up bounds how many recipes there are. The buffers have the room.
  BlasShape shape{round_up(rows, 16), matrix.rows, matrix.columns, matmul.stride(), f32};
  if (!matrix.quantized()) {
    blas_->multiply(queue_, shape, matmul.input, reinterpret_cast<const Bf16*>(matrix.data), output);
    return;
  }
  shape.fp8 = matrix.row_scaled && queue_.fp8 && !f32;
  const void* input = matmul.input;
  if (shape.fp8) {
    round_to_fp8(queue_, matmul.input, rows, matrix.columns, program_.rounded);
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
                    static_cast<std::byte*>(output) + first * (f32 ? sizeof(float) : sizeof(Bf16)));
  }
  if (shape.fp8) scale_fp8_matmul(queue_, matrix, program_.rounded, rows, static_cast<Bf16*>(output));
}

}  // namespace ingot::cuda
