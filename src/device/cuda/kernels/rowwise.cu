#include "device/cuda/kernels/run.cuh"

namespace ingot::cuda {
namespace {

__device__ float factor_of(const Norm& norm, float squares) {
  return rsqrtf(block_sum(squares) / static_cast<float>(norm.width) + norm.epsilon);
}

/// A block takes a row, or `block_width` columns of it, and a thread `Runs` runs of it, which stay in its
/// registers.
template <int Runs>
__global__ void __launch_bounds__(Runs == 1 ? 1024 : 512)
    finish_kernel(const __grid_constant__ RowPass pass, const int32_t* chosen, int block_width) {
  let_next_start();
  const int start = static_cast<int>(blockIdx.y) * block_width;
  const int width = min(block_width, pass.stride - pass.skipped - start);
  const RowOutput& out = pass.output;
  const int64_t row = chosen != nullptr ? chosen[blockIdx.x] : static_cast<int>(blockIdx.x);
  const int64_t from = row * pass.terms * pass.stride + start;
  const int64_t to = int64_t{blockIdx.x} * pass.stride + start;
  Run x[Runs];
  const auto for_each_run = [&](auto body) {
#pragma unroll
    for (int i = 0; i < Runs; ++i) {
      if (const int column = static_cast<int>(i * blockDim.x + threadIdx.x) * 8; column < width)
        body(x[i], column);
    }
  };
  // What the first run needs later is loaded early, the weights even before the previous kernel has ended.
  const int first = min(static_cast<int>(threadIdx.x) * 8, width - 8);
  const Run first_inner_weight = Run::load(Operand{out.inner_norm.weight}, first);
  const Run first_weight = Run::load(Operand{out.norm.weight}, first);
  for (const float* weight : {pass.normed_sum.norm.weight, pass.normed_sum.other_norm.weight,
                              pass.copies[0].weight, pass.copies[1].weight}) {
    if (weight != nullptr) prefetch(weight + first);
  }
  await_previous();
  const Run first_residual = Run::load(out.residual, to + first);

  float squares = 0;
  float other_squares = 0;
  for_each_run([&](Run& run, int column) {
    other_squares += Run::load(pass.normed_sum.other, to + column).squares();
    run = Run::load(pass.input, from + column);
    const auto add_terms = [&]<int Together>(const auto* terms) {
#pragma unroll Together
      for (int term = 1; term < pass.terms; ++term)
        run.add(Run::load(terms + from + term * pass.stride + column));
    };
    pass.input.f32 != nullptr ? add_terms.template operator()<3>(pass.input.f32)
                              : add_terms.template operator()<8>(pass.input.bf16);
    if (const GatedTerm& gated = pass.gated_term; gated.rows != nullptr) {
      const Run term = Run::load(gated.rows + to + column);
      const float weight = sigmoid(gated.logits[row * gated.logit_stride]);
#pragma unroll
      for (int i = 0; i < 8; ++i) run.values[i] += weight * term.values[i];
    }
    if (pass.addend != nullptr) run.add(Run::load(pass.addend + to + column));
    if (out.bias != nullptr) run.add(Run::load(out.bias + start + column));
    if (out.soft_cap != 0) {
#pragma unroll
      for (float& value : run.values) value = soft_capped(value, out.soft_cap);
    }
    squares += run.squares();
  });
  if (const NormedSum& sum = pass.normed_sum; sum.norm.weight != nullptr) {
    const float factor = factor_of(sum.norm, squares);
    const float other_factor = factor_of(sum.other_norm, other_squares);
    squares = 0;
    for_each_run([&](Run& run, int column) {
      Run other = Run::load(sum.other, to + column);
      other.multiply(Run::load(sum.other_norm.weight + column), other_factor);
      run.multiply(Run::load(sum.norm.weight + column), factor);
      run.add(other);
      squares += run.squares();
    });
  }
  if (out.inner_norm.weight != nullptr) {
    const float factor = factor_of(out.inner_norm, squares);
    for_each_run([&](Run& run, int column) {
      run.multiply(Runs == 1 ? first_inner_weight : Run::load(out.inner_norm.weight + column), factor);
    });
  }
  squares = 0;
  for_each_run([&](Run& run, int column) {
    run.add(Runs == 1 ? first_residual : Run::load(out.residual, to + column));
#pragma unroll
    for (float& value : run.values) value *= out.scale;
    if (out.f32 != nullptr) run.store(out.f32 + to + column);
    squares += run.squares();
    if (pass.squares == nullptr) return;
    const float of_tile = pairwise_sum<2>(run.squares(), 3U << (threadIdx.x % 32 / 2 * 2));
    if (column % kTileRows == 0) pass.squares[(to + column) / kTileRows] = of_tile;
  });
  if (out.bf16 == nullptr) return;
  if (out.norm.bias != nullptr) {
    float sum = 0;
    for_each_run([&](Run& run, int /*column*/) {
#pragma unroll
      for (const float value : run.values) sum += value;
    });
    const float mean = block_sum(sum) / static_cast<float>(out.norm.width);
    squares = 0;
    for_each_run([&](Run& run, int column) {
#pragma unroll
      for (int i = 0; i < 8; ++i) run.values[i] -= column + i < out.norm.width ? mean : 0;
      squares += run.squares();
    });
  }
  const bool finishes = pass.squares == nullptr;
  const bool needs_factor = out.norm.weight != nullptr && (finishes || pass.copies[0].weight != nullptr);
  const float factor = needs_factor ? factor_of(out.norm, squares) : 1;
  for_each_run([&](Run& run, int column) {
#pragma unroll
    for (const NormedCopy& copy : pass.copies) {
      if (copy.weight == nullptr) continue;
      Run normed = run;
      normed.multiply(Run::load(copy.weight + column), factor);
      normed.store(copy.bf16 + to + column);
    }
    if (out.norm.weight != nullptr)
      run.multiply(Runs == 1 ? first_weight : Run::load(out.norm.weight + column), finishes ? factor : 1);
    if (out.norm.bias != nullptr) run.add(Run::load(out.norm.bias + column));
    run.store(out.bf16 + (pass.bf16_stride > 0 ? int64_t{blockIdx.x} * pass.bf16_stride + start : to) +
              column);
  });
}

constexpr int kMostNormsThreads = 768;

/// Whether the pass norms a branch, adds it to the residual, and norms that, as Gemma's do. `meets` is
/// whether the branch is a `NormedSum`.
bool has_only_norms(const RowPass& pass, bool meets) {
  const RowOutput& out = pass.output;
  const bool has_operands = meets ? pass.input.f32 != nullptr && pass.normed_sum.other.bf16 != nullptr &&
                                        pass.copies[0].weight == nullptr
                                  : pass.input.bf16 != nullptr;
  return has_operands && out.inner_norm.weight != nullptr && out.residual.f32 != nullptr &&
         out.norm.weight != nullptr && out.norm.bias == nullptr && out.bias == nullptr && out.soft_cap == 0 &&
         pass.terms == 1 && pass.runs == 1 && pass.skipped == 0 && pass.gated_term.rows == nullptr &&
         pass.addend == nullptr && pass.stride <= 8 * kMostNormsThreads;
}

/// The same as `finish_kernel`, to the bit, for a pass that `has_only_norms`. A step of few rows waits for
/// it, so it has all weights in registers before the previous kernel ends, and then waits for memory only
/// once.
template <bool Meets>
__global__ void __launch_bounds__(kMostNormsThreads, 1) norms_kernel(const __grid_constant__ RowPass pass) {
  let_next_start();
  const RowOutput& out = pass.output;
  const NormedSum& sum = pass.normed_sum;
  const bool active = 8 * threadIdx.x < pass.stride;
  const int column = active ? 8 * threadIdx.x : 0;
  const int index = blockIdx.x * pass.stride + column;
  const Run inner_weight = Run::load(out.inner_norm.weight + column);
  const Run weight = Run::load(out.norm.weight + column);
  const Run more_weights[2] = {
      Run::load(Operand{Meets ? sum.norm.weight : pass.copies[0].weight}, column),
      Run::load(Operand{Meets ? sum.other_norm.weight : pass.copies[1].weight}, column)};
  const auto factor = [&](const Norm& norm, const Run& run) {
    return factor_of(norm, active ? run.squares() : 0);
  };
  await_previous();
  const Run residual = Run::load(out.residual.f32 + index);
  Run x = Meets ? Run::load(pass.input.f32 + index) : Run::load(pass.input.bf16 + index);
  if constexpr (Meets) {
    Run other = Run::load(sum.other.bf16 + index);
    x.multiply(more_weights[0], factor(sum.norm, x));
    other.multiply(more_weights[1], factor(sum.other_norm, other));
    x.add(other);
  }
  x.multiply(inner_weight, factor(out.inner_norm, x));
  x.add(residual);
#pragma unroll
  for (float& value : x.values) value *= out.scale;
  const float last_factor = factor(out.norm, x);
  const float of_tile = pairwise_sum<2>(x.squares());
  if (!active) return;
  if (out.f32 != nullptr) x.store(out.f32 + index);
  if (pass.squares != nullptr && column % kTileRows == 0) pass.squares[index / kTileRows] = of_tile;
#pragma unroll
  for (int i = 0; i < (Meets ? 0 : 2); ++i) {
    Run copy = x;
    copy.multiply(more_weights[i], last_factor);
    if (pass.copies[i].weight != nullptr) copy.store(pass.copies[i].bf16 + index);
  }
  x.multiply(weight, pass.squares == nullptr ? last_factor : 1);
  x.store(out.bf16 + (pass.bf16_stride > 0 ? blockIdx.x * pass.bf16_stride + column : index));
}

__global__ void activate_kernel(Activation activation, const Bf16* input, const Bf16* addend,
                                const float* bias, int stride, Bf16* out) {
  let_next_start();
  await_previous();
  const int column = static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x) * 8;
  if (column >= stride) return;
  const int64_t index = int64_t{blockIdx.x} * stride + column;
  const auto load = [&](int64_t at, int bias_at) {
    Run run = Run::load(input + at);
    if (addend != nullptr) run.add(Run::load(addend + at));
    if (bias != nullptr) run.add(Run::load(bias + bias_at));
    return run;
  };
  if (activation == Activation::relu) {
    Run own = load(index, column);
#pragma unroll
    for (float& value : own.values) value = squared_relu(value);
    return own.store(out + index);
  }
  const Run gate = load(2 * index, 2 * column);
  Run up = load(2 * index + 8, 2 * column + 8);
#pragma unroll
  for (int i = 0; i < 8; ++i) up.values[i] = activate(activation, gate.values[i], up.values[i]);
  up.store(out + index);
}

__global__ void gate_kernel(Gate gate, int stride) {
  let_next_start();
  await_previous();
  const int column = static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x) * 8;
  if (column >= stride) return;
  const auto read = [](Operand from, int stride_of_row, int at) {
    return value_at(from, int64_t{blockIdx.x} * stride_of_row + at);
  };
  Run result;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int at = min(column + i, gate.width - 1);
    const float g = read(gate.gate, gate.gate_stride, gate.broadcast ? 0 : at);
    const float x = read(gate.input, gate.input_stride, gate.first_column + at);
    const float value =
        gate.activation == Activation::gelu_erf ? g * normcdff(g) * x : activate(gate.activation, g, x);
    result.values[i] = column + i < gate.width ? value : 0;
  }
  result.store(gate.output + int64_t{blockIdx.x} * stride + column);
}

constexpr int kThreads = 256;

}  // namespace

void finish_rows(const Queue& queue, const RowPass& pass, const int32_t* chosen, int rows) {
  const RowOutput& out = pass.output;
  const int width = pass.runs > 1 ? out.norm.width : pass.stride - pass.skipped;
  const dim3 grid(rows, pass.runs);
  const bool meets = pass.normed_sum.norm.weight != nullptr;
  if (chosen == nullptr && rows <= queue.multiprocessors && has_only_norms(pass, meets)) {
    return (meets ? launch<norms_kernel<true>, RowPass>
                  : launch<norms_kernel<false>, RowPass>)(queue, grid, round_up(width / 8, 32), 0, pass);
  }
  if (width <= 8192)
    return launch<finish_kernel<1>>(queue, grid, round_up(width / 8, 32), 0, pass, chosen, width);
  if (out.norm.weight != nullptr || out.inner_norm.weight != nullptr || meets) {
    return launch<finish_kernel<kWidestNorm / 4096>>(queue, grid, 512, 0, pass, chosen, width);
  }
  launch<finish_kernel<1>>(queue, dim3(rows, ceil_div(width, 4096)), 512, 0, pass, chosen, 4096);
}

void activate_pairs(const Queue& queue, Activation activation, const Bf16* input, const Bf16* addend,
                    const float* bias, int rows, int stride, Bf16* out) {
  launch<activate_kernel>(queue, dim3(rows, ceil_div(stride, 8 * kThreads)), kThreads, 0, activation, input,
                          addend, bias, stride, out);
}

void gate_rows(const Queue& queue, const Gate& gate, int rows) {
  const int stride = padded(gate.width);
  launch<gate_kernel>(queue, dim3(rows, ceil_div(stride, 8 * kThreads)), kThreads, 0, gate, stride);
}

}  // namespace ingot::cuda
