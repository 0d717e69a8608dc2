// Kernels that treat each row by itself.
#pragma once

#include "device/cuda/kernels/matrix.hpp"
#include "plan/plan.hpp"

namespace ingot::cuda {

constexpr int kWidestNorm = 32768;

struct Norm {
  const float* weight = nullptr;  // null for no norm
  int width = 0;                  // without padding
  float epsilon = 0;
  const float* bias = nullptr;  // makes `RowOutput::norm` a LayerNorm
};

/// Rows in f32 or in bf16. At most one is set.
struct Operand {
  const float* f32 = nullptr;
  const Bf16* bf16 = nullptr;
};

/// What becomes of each row `x` that a kernel has computed, in this order. Any part may be absent.
struct RowOutput {
  const float* bias = nullptr;  // x += bias
  float soft_cap = 0;
  Norm inner_norm;       // x = inner_norm(x)
  Operand residual;      // x += its row of this
  float scale = 1;       // x *= scale
  float* f32 = nullptr;  // receives x
  Norm norm;             // x = norm(x)
  Bf16* bf16 = nullptr;  // receives x
};

/// `sigmoid(logits[row * logit_stride]) * rows[row]`, as a shared expert adds.
struct GatedTerm {
  const Bf16* rows = nullptr;  // null for no such term
  const float* logits = nullptr;
  int logit_stride = 0;
};

/// `x = norm(x) + other_norm(its row of other)`, where two branches of a layer meet.
struct NormedSum {
  Norm norm;  // without a weight if there is no such sum
  Operand other;
  Norm other_norm;
};

/// One more result of `RowOutput::norm`, with a weight of its own.
struct NormedCopy {
  const float* weight = nullptr;
  Bf16* bf16 = nullptr;
};

struct RowPass {
  Operand input;
  int stride = 0;
  RowOutput output;
  int terms = 1;  // x is the sum of this many consecutive rows of the input
  int runs = 1;   // if more, each run of the norm's width is a row of its own, and the padding is not written
  GatedTerm gated_term;  // one more term of x
  NormedSum normed_sum;  // comes before all of `output`
  std::array<NormedCopy, 2> copies{};
  int skipped = 0;               // columns at the end of the stride that stay as they are
  int bf16_stride = 0;           // of `output.bf16`, if it has its own
  float* squares = nullptr;      // if set, `output.norm` is left to its readers, as in `Matmul`
  const Bf16* addend = nullptr;  // one more term of x, as in `Matmul`
};

/// Passes the first `rows` rows, or those that `chosen` lists.
void finish_rows(const Queue& queue, const RowPass& pass, const int32_t* chosen, int rows);

/// `input` is [rows, 2 * stride], with gate and up values alternating in runs of eight, as in `bias` and
/// any `addend`. For relu it is [rows, stride].
void activate_pairs(const Queue& queue, Activation activation, const Bf16* input, const Bf16* addend,
                    const float* bias, int rows, int stride, Bf16* out);

/// See `op::Gate`.
struct Gate {
  Activation activation = Activation::sigmoid;
  Operand gate;
  int gate_stride = 0;
  bool broadcast = false;  // the gate has one column
  Operand input;
  int input_stride = 0;
  int first_column = 0;
  Bf16* output = nullptr;
  int width = 0;  // of the output, without its padding
};

void gate_rows(const Queue& queue, const Gate& gate, int rows);

}  // namespace ingot::cuda
