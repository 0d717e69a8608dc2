// The warpgroup of `gemm.cu` that deals out tasks and fills the ring.
#pragma once

#include "device/cuda/kernels/gemm_task.cuh"

namespace ingot::cuda {

struct GemmWork {
  TensorMap weights;
  TensorMap input;  // unless it is gathered
  int box_rows;     // of the input
  int rows;
  int groups;  // of input rows
  GemmShape shape;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <Codes Kind, bool Fp8, bool Paired>
class GemmLoader {
 public:
  __device__ GemmLoader(const Gemm& gemm, const GemmWork& work, std::byte* shared)
      : gemm_(gemm), work_(work), shared_(shared) {}

  __device__ void run() {
    await_previous();
    let_next_start();
    Part next = part_of(blockIdx.x);
    for (int index = blockIdx.x, slot = 0;; index += gridDim.x, slot = (slot + 1) % Layout::kTasks) {
      const Part part = next;
      GemmTask& task = reinterpret_cast<GemmTask*>(shared_ + Layout::kTasksAt)[slot];
      if (part.group.count == 0) return finish(task);
      next = part_of(index + gridDim.x);
      load(task, part.group, part.column % blocks() * kGemmMatrixRows, part.column / blocks());
    }
  }

 private:
  using Layout = GemmLayout<Kind, Fp8, Paired>;
  static constexpr int kLinesAtOnce = kWarpgroupThreads / 8;
  static constexpr int kRounds = kGemmInputRows / kLinesAtOnce;

  struct Part {
    ExpertGroup group;
    int column;  // counts through the blocks of matrix rows, and then the splits
  };

  __device__ int blocks() const { return ceil_div(gemm_.outputs(), kGemmMatrixRows); }
  __device__ int row_lines() const { return ceil_div(gemm_.matrix.units(), Layout::kUnits); }
  __device__ Shared stage() const { return shared_address(shared_) + ring_.stage() * Layout::kStageBytes; }

  /// A dense matmul goes through bands of groups, so that blocks which run together find each other's inputs
  /// and weights in L2.
  __device__ Part part_of(int index) const {
    constexpr int kBand = 16;
    const int columns = blocks() * work_.shape.splits;
    if (index >= columns * work_.groups) return {};
    if (gemm_.routed()) return {gemm_.routing.groups[index / columns], index % columns};
    const int band = index / (kBand * columns) * kBand;
    const int size = min(kBand, work_.groups - band);
    index -= band * columns;
    const int first = (band + index % size) * work_.shape.input_rows;
    return {{0, first, min(work_.shape.input_rows, work_.rows - first)}, index / size};
  }

  __device__ void finish(GemmTask& task) const {
    if (threadIdx.x >= 32 && !gemm_.gathers()) return;
    if constexpr (Paired) decltype(ring_)(ring_).drain();
    ring_.await_empty();
    if (threadIdx.x == 0) task.count = 0, ring_.expect(0);
    if (gemm_.gathers()) ring_.arrive_after_copies();
    asm volatile("cp.async.wait_all;" ::: "memory");
  }

  /// Returns the input row of this thread's line. Eight neighbouring threads gather the lines that they
  /// describe.
  __device__ int describe_line(GemmTask& task, const ExpertGroup& group, int split) const {
    const Routing& routing = gemm_.routing;
    const int line = threadIdx.x % 8 * kLinesAtOnce + threadIdx.x / 8;
    const int sorted = group.first + min(line, group.count - 1);
    const int choice = gemm_.routed() ? routing.order[sorted] : 0;
    const int source = gemm_.gathers() ? choice / routing.chosen : sorted;
    task.output_rows[line] = gemm_.scatters() ? choice : sorted * work_.shape.splits + split;
    task.factors[line] = gemm_.scatters()           ? routing.weights[choice]
                         : gemm_.factors != nullptr ? gemm_.factors[source]
                                                    : 1;
    if constexpr (Fp8) task.exponents[line] = gemm_.rounded.exponents[source];
    return source;
  }

  __device__ void load(GemmTask& task, const ExpertGroup& group, int first_output, int split) {
    const int shortest = row_lines() / work_.shape.splits;
    const int longer = row_lines() % work_.shape.splits;
    const int first = split * shortest + min(split, longer);
    const int end = first + shortest + (split < longer ? 1 : 0);
    const int matrix_row = group.expert * gemm_.outputs() + first_output;
    if (threadIdx.x == 0) {
      task.count = group.count, task.stages = end - first;
      task.first_output = first_output, task.matrix_row = matrix_row;
    }
    const int source = describe_line(task, group, split);
    sync_at(1, kWarpgroupThreads);  // Thread 0's next arrival then publishes the whole task.
    if (gemm_.gathers())
      return gather(source, uniform(group.count), uniform(group.expert), uniform(first_output));
    if (uniform(threadIdx.x) == 0)
      copy(uniform(group.first), uniform(group.count), uniform(group.expert), uniform(first_output),
           uniform(first), uniform(end));
  }

  __device__ void copy_weights(int expert, int first_output, int step, int input_bytes) const {
    const int unit_bytes = gemm_.matrix.unit_bytes();
    const int box_units = (Kind == Codes::bf16 ? kLineBytes : unit_bytes) / kTensorUnitBytes;
    const Shared to = stage() + Layout::kInputBytes;
    ring_.expect(input_bytes + Layout::kUnits * kGemmTiles * unit_bytes);
    if constexpr (Paired) {
      const int skipped = rank_in_pair() * kGemmMatrixRows / 2;
      copy_box_to_pair(to + skipped * kLineBytes, work_.weights, ring_.full(), step * box_units,
                       first_output + skipped);
    } else {
#pragma unroll
      for (int i = 0; i < Layout::kUnits; ++i) {
        copy_box(to + i * Layout::kUnitBytes, work_.weights, ring_.full(),
                 (Layout::kUnits * step + i) * box_units,
                 Kind == Codes::bf16 ? first_output : first_output / kTileRows, expert);
      }
    }
  }

  /// By the first warp.
  __device__ void copy(int first_row, int count, int expert, int first_output, int first, int end) {
    const int lines = round_up(count, work_.box_rows);
#pragma unroll 1
    for (int step = first; step < end; ++step, ring_.advance()) {
      ring_.await_empty();
      if (!elected()) continue;
      copy_weights(expert, first_output, step, lines * kLineBytes);
#pragma unroll 1
      for (int line = 0; line < lines; line += work_.box_rows) {
        copy_box(stage() + line * kLineBytes, work_.input, ring_.full(),
                 step * (kLineBytes / kTensorUnitBytes), first_row + line);
      }
    }
  }

  /// The lines past `count` repeat the last one.
  __device__ void gather(int source, int count, int expert, int first_output) {
    uint32_t sources[kRounds];  // in lines
#pragma unroll
    for (int round = 0; round < kRounds; ++round)
      sources[round] = __shfl_sync(kWholeWarp, source * row_lines(), round, 8);
    const int piece = kept(line_piece(threadIdx.x / 8, threadIdx.x % 8));
    const bool leads = uniform(threadIdx.x) == 0;
    const std::byte* from = static_cast<const std::byte*>(gemm_.lines()) + threadIdx.x % 8 * 16;
#pragma unroll 1
    for (int step = 0; step < row_lines(); ++step, from += kLineBytes, ring_.advance()) {
      ring_.await_empty();
      if (leads && elected()) copy_weights(expert, first_output, step, 0);
#pragma unroll
      for (int round = 0; round < kRounds; ++round) {
        if (round % 2 == 0 && round > 0 && round * kLinesAtOnce >= count) break;
        const void* line;  // The compiler would take four instructions.
        asm("mad.wide.u32 %0, %1, %2, %3;" : "=l"(line) : "r"(sources[round]), "n"(kLineBytes), "l"(from));
        copy_async(stage() + piece + round * kLinesAtOnce * kLineBytes, line);
      }
      ring_.arrive_after_copies();
    }
  }

  const Gemm& gemm_;
  const GemmWork& work_;
  std::byte* shared_;
  StageRing<Layout::kStages, Paired> ring_{shared_address(shared_) + Layout::kBarriersAt};
};

#endif

}  // namespace ingot::cuda
