// The two matmuls of routed experts, each one launch for all groups, on weights read in place. A block takes
// a group and some rows of its expert. Each warp has matrix rows of its own, and all share the input.
#include "device/cuda/kernels/experts.hpp"
#include "device/cuda/kernels/weight_stream.cuh"

namespace ingot::cuda {
namespace {

/// `Eights` is the size of a group, over 8. Small groups take short blocks, so that there are many.
template <Codes Kind, int Eights>
struct ExpertShape {
  static constexpr int kTiles = Eights == 1 ? 1 : 2;  // in a warp
  static constexpr int kWarps = Eights == 8 && Kind != Codes::bf16 ? 8 : 4;
  static constexpr int kStages = bits_of(Kind) > 4 ? (Eights == 1 ? 4 : 3) : Eights == 1 ? 8 : 4;
  static constexpr int kThreads = 32 * kWarps;
  static constexpr int kMatrixRows = kWarps * kTiles * kTileRows;
  static constexpr int kResultStride = kMatrixRows + 8;  // in shared memory; the 8 avoids bank conflicts
  static constexpr int kLinesAt = kWarps * WeightStream<Kind, kTiles>::kBytes;  // in a stage
  static constexpr int kStageBytes = kLinesAt + 8 * Eights * kLineBytes;
};

/// The start of a block's shared memory: where the result of each of its choices goes, and its weight or, in
/// the first matmul, its input's factor.
struct ChoiceHeader {
  int32_t result_rows[64];
  float weights[64];
};

/// Applies the bias, then the activation or the choice's weight, and leaves [choice][column] in shared
/// memory.
template <class Shape, Codes Kind, int Eights>
__device__ void stage_results(const Experts& experts, bool down, const ExpertGroup& group, int matrix_row,
                              const float (&sums)[Shape::kTiles][Eights][4], const ChoiceHeader& header,
                              Bf16* results) {
  const int lane = threadIdx.x % 32;
  const float* bias = down ? experts.down_bias : experts.gate_up_bias;
#pragma unroll
  for (int tile = 0; tile < Shape::kTiles; ++tile) {
    const int first = (threadIdx.x / 32 * Shape::kTiles + tile) * kTileRows;
    const float upper_bias = bias != nullptr ? bias[matrix_row + tile * kTileRows + lane / 4] : 0;
    const float lower_bias = bias != nullptr ? bias[matrix_row + tile * kTileRows + lane / 4 + 8] : 0;
#pragma unroll
    for (int i = 0; i < 2 * Eights; ++i) {
      const int line = i / 2 * 8 + lane % 4 * 2 + i % 2;
      if (line >= group.count) continue;
      const float weight = header.weights[line];
      const float factor = down ? shortfall_of(Kind) : shortfall_of(Kind) * weight;
      const float upper = fmaf(sums[tile][i / 2][i % 2], factor, upper_bias);
      const float lower = fmaf(sums[tile][i / 2][2 + i % 2], factor, lower_bias);
      Bf16* to = results + line * Shape::kResultStride + lane / 4;
      if (down) {
        to[first] = make_pair(upper * weight, 0);
        to[first + 8] = make_pair(lower * weight, 0);
      } else if (experts.activation == Activation::relu) {
        to[first] = make_pair(squared_relu(upper), 0);
        to[first + 8] = make_pair(squared_relu(lower), 0);
      } else {
        to[first / 2] = make_pair(activate(experts.activation, upper, lower, experts.limit), 0);
      }
    }
  }
}

constexpr int kHeaderBytes = sizeof(ChoiceHeader);

template <Codes Kind, int Eights, bool Splits>
__global__ void __launch_bounds__(ExpertShape<Kind, Eights>::kThreads, 2)
    experts_kernel(const __grid_constant__ Experts experts, bool down) {
  using Shape = ExpertShape<Kind, Eights>;
  constexpr int kLinesAtOnce = Shape::kThreads / 8;
  constexpr int kRounds = ceil_div(8 * Eights, kLinesAtOnce);
  extern __shared__ __align__(128) std::byte shared[];
  // The first matmul starts the second only once the routing is complete, so that one can load weights
  // early.
  if (!down) await_previous();
  let_next_start();
  const Routing& routing = experts.routing;
  // It reads the routing past L1, which may still hold an earlier layer's.
  const int4 entry = __ldcg(reinterpret_cast<const int4*>(routing.groups + blockIdx.y));
  const ExpertGroup group{entry.x, entry.y, entry.z};
  if (group.count == 0) return;
  const Matrix& matrix = down ? experts.down : experts.gate_up;
  const int expert_rows = matrix.rows / routing.experts;
  const int warp = uniform(threadIdx.x / 32);
  const int own_row = blockIdx.x * Shape::kMatrixRows + warp * Shape::kTiles * kTileRows;
  const bool active = own_row < expert_rows;
  const int matrix_row = group.expert * expert_rows + own_row;
  WeightStream<Kind, Shape::kTiles> weights(matrix, matrix_row / kTileRows, 0, 1);
  constexpr int kStageBytes = Shape::kStageBytes;
  const Shared weights_at = shared_address(shared) + kHeaderBytes + warp * weights.kBytes;
  const Shared lines_at = shared_address(shared) + kHeaderBytes + Shape::kLinesAt;
  const int units = matrix.units();
#pragma unroll 1
  for (int i = 0; i < min(Shape::kStages - 1, units) && active; ++i)
    weights.fetch_next(weights_at + i * kStageBytes);

  const Bf16* sources[kRounds];
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    const int sorted =
        group.first + min(round * kLinesAtOnce + static_cast<int>(threadIdx.x) / 8, group.count - 1);
    const int64_t row = down ? sorted : routing.order[sorted] / routing.chosen;
    sources[round] = (down ? experts.inner : experts.input) + row * matrix.columns + threadIdx.x % 8 * 8;
  }
  const int piece_at = kept(lines_at + line_piece(threadIdx.x / 8, threadIdx.x % 8));
  const int lines_left = kept(group.count - threadIdx.x / 8);
  const auto fetch_input = [&](int offset) {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      if (round * kLinesAtOnce < lines_left)
        copy_async(piece_at + offset + round * kLinesAtOnce * kLineBytes, sources[round]);
      sources[round] += kUnitColumns;
    }
  };
  auto& header = *reinterpret_cast<ChoiceHeader*>(shared);
  if (const int line = threadIdx.x; line < group.count) {
    const int row = header.result_rows[line] =
        down ? __ldcg(routing.order + group.first + line) : group.first + line;
    header.weights[line] = down                         ? __ldcg(routing.weights + row)
                           : experts.factors != nullptr ? experts.factors[routing.order[row] / routing.chosen]
                                                        : 1;
  }
  await_previous();
  for (int i = 0; i < Shape::kStages - 1; ++i) {
    if (i < units) fetch_input(i * kStageBytes);
    end_copy_group();
  }

  float sums[Shape::kTiles][Eights][4] = {};
  int vacant = (Shape::kStages - 1) * kStageBytes;
  int left = units;
  const auto multiply_units = [&](int count, float(&to)[Shape::kTiles][Eights][4]) {
#pragma unroll 1
    for (const int end = left - count; left > end; --left) {
      await_copies<Shape::kStages - 2>();
      __syncthreads();
      if (left >= Shape::kStages) {
        if (active) weights.fetch_next(weights_at + vacant);
        fetch_input(vacant);
      }
      end_copy_group();
      // Once it has been multiplied:
      vacant = vacant == (Shape::kStages - 1) * kStageBytes ? 0 : vacant + kStageBytes;
      if (active) weights.multiply(weights_at + vacant, lines_at + vacant, group.count, to);
    }
  };
  if constexpr (!Splits) multiply_units(units, sums);
#pragma unroll 1
  for (int split = 0; Splits && left > 0; ++split) {
    float part[Shape::kTiles][Eights][4] = {};
    multiply_units(matrix.split_units(split), part);
#pragma unroll
    for (int i = 0; i < Shape::kTiles * Eights * 4; ++i)
      sums[i / (4 * Eights)][i / 4 % Eights][i % 4] += part[i / (4 * Eights)][i / 4 % Eights][i % 4];
  }

  __syncthreads();
  auto* results = reinterpret_cast<Bf16*>(shared + kHeaderBytes);
  if (active) stage_results<Shape, Kind>(experts, down, group, matrix_row, sums, header, results);
  __syncthreads();
  const int halving = down || experts.activation == Activation::relu ? 0 : 1;
  const int stride = expert_rows >> halving;
  const int pieces = Shape::kMatrixRows / 8 >> halving;
  const int piece = threadIdx.x % pieces;
  const int column = (blockIdx.x * pieces + piece) * 8;
  Bf16* output = (down ? experts.results : experts.inner) + column;
  for (int line = threadIdx.x / pieces; line < group.count && column < stride;
       line += Shape::kThreads / pieces) {
    *reinterpret_cast<uint4*>(output + int64_t{header.result_rows[line]} * stride) =
        reinterpret_cast<const uint4*>(results + line * Shape::kResultStride)[piece];
  }
}

template <Codes Kind, int Eights, bool Splits = false>
void launch_experts(const Queue& queue, const Experts& experts, bool down, int rows) {
  using Shape = ExpertShape<Kind, Eights>;
  const Matrix& matrix = down ? experts.down : experts.gate_up;
  const dim3 grid(ceil_div(matrix.rows / experts.routing.experts, Shape::kMatrixRows),
                  experts.routing.most_groups(rows));
  launch<experts_kernel<Kind, Eights, Splits>>(
      queue, grid, Shape::kThreads, kHeaderBytes + Shape::kStages * Shape::kStageBytes, experts, down);
}

}  // namespace

void multiply_experts(const Queue& queue, const Experts& experts, int rows) {
  const int size = experts.routing.group_size(rows);
  for (const bool down : {false, true}) {
    with_codes(down ? experts.down : experts.gate_up, [&]<Codes Kind>() {
      // Short rows leave a short block too little to do.
      const bool is_short = (down ? experts.down : experts.gate_up).units() <= 8 && rows > 8;
      const bool is_small = size == 8 && !is_short;
      const auto in_splits = is_small ? launch_experts<Kind, 1, true> : launch_experts<Kind, 2, true>;
      const auto whole = is_small     ? launch_experts<Kind, 1>
                         : size <= 16 ? launch_experts<Kind, 2>
                                      : launch_experts<Kind, 8>;
      const auto launcher = (down ? experts.down : experts.gate_up).fixed_splits > 1 ? in_splits : whole;
      launcher(queue, experts, down, rows);
    });
  }
}

}  // namespace ingot::cuda
