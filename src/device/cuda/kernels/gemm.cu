// A block stays on its multiprocessor and takes one task after another. Its first warpgroup copies input rows
// and packed weights into a ring in shared memory. The other four unpack the weights in registers, as wgmma's
// 64-row operand, so the input rows are the operand whose size can follow an expert's group.
//
// Other instructions slow the tensor cores down, so each one in the main loop counts.
#include "device/cuda/kernels/cell.cuh"
#include "device/cuda/kernels/gemm_loader.cuh"
#include "device/cuda/kernels/gemm_results.cuh"

namespace ingot::cuda {
namespace {

constexpr int kThreads = kWarpgroupThreads + 32 * kGemmTiles;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/// A warp's part in each task: a tile of matrix rows by all the input rows.
template <Codes Kind, bool Fp8, bool Paired>
class GemmWarp {
 public:
  __device__ GemmWarp(const Gemm& gemm, std::byte* shared) : gemm_(gemm), shared_(shared) {}

  __device__ void run() {
    for (int slot = 0;; slot = (slot + 1) % Layout::kTasks) {
      await_stage();
      const GemmTask& task = reinterpret_cast<const GemmTask*>(shared_ + Layout::kTasksAt)[slot];
      const int count = uniform(task.count);
      if (count == 0) return;
      const int stages = uniform(task.stages);
      if (uniform(task.first_output) + tile_ * kTileRows >= gemm_.outputs()) {
        skip(stages);
        continue;
      }
      float scales[2] = {shortfall_of(Kind), shortfall_of(Kind)};
      if constexpr (Fp8) {
#pragma unroll
        for (int half = 0; half < 2; ++half)
          scales[half] = fp8_row_scale(unit(), 8 * half + threadIdx.x % 32 / 4);
      }
      GemmSums sums = {};
      if (count <= 32) {
        multiply_in_splits<32>(stages, sums);
      } else if (count <= 64) {
        multiply_in_splits<64>(stages, sums);
      } else if (count <= 96) {
        multiply<96>(stages, sums);
      } else {
        multiply<128>(stages, sums);
      }
      const GemmResults results(gemm_, task, count, tile_,
                                shared_ + Layout::kResultsAt + tile_ / 4 * kResultBytes);
      if (!Fp8 && gemm_.addend != nullptr) results.add_addend(sums, shortfall_of(Kind));
      results.template write<Fp8>(sums, scales);
    }
  }

 private:
  using Layout = GemmLayout<Kind, Fp8, Paired>;

  __device__ const std::byte* stage() const {
    Shared address = shared_address(shared_) + ring_.stage() * Layout::kStageBytes;
    asm("" : "+r"(address));  // One sum then serves all loads.
    return static_cast<const std::byte*>(__cvta_shared_to_generic(address));
  }
  __device__ const std::byte* unit() const {
    return stage() + unit_at_;
  }

  __device__ int scale_word_at(int row, int last) const {
    const int words = gemm_.matrix.scale_words;
    return kept(unit_at_ + scale_offset(Kind, words, row + threadIdx.x % 32 / 4, 0) + 4 * last * (words - 1));
  }

  __device__ void await_stage() const {
    ring_.await_full();
    if (gemm_.gathers()) fence_async_proxy();
  }

  __device__ void skip(int stages) {
    for (; stages > 0; --stages, ring_.advance()) {
      ring_.await_full();
      __syncwarp();
      ring_.release();
    }
  }

  __device__ void read(Fragments& fragments) const {
    if constexpr (Fp8) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {  // A lane feeds its own cell: of two rows, in two units.
        const uint4 cell =
            reinterpret_cast<const uint4*>(stage() + codes_at_ + i / 2 * Layout::kUnitBytes)[i % 2 * 32];
        uint32_t(&first)[4] = fragments[i / 2 * 2];
        uint32_t(&second)[4] = fragments[i / 2 * 2 + 1];
        first[i % 2] = cell.x, first[2 + i % 2] = cell.y;
        second[i % 2] = cell.z, second[2 + i % 2] = cell.w;
      }
    } else if constexpr (Kind == Codes::bf16) {
      read_lines(shared_address(unit()), fragments);
    } else {
      const std::byte* codes = stage() + codes_at_;
      const std::byte* high = stage() + high_at_;
      interleave(read_cell<Kind>(codes, high, stage() + scales_at_[0], stage() + scales_at_[1]),
                 read_cell<Kind>(codes + codes_offset(Kind, 8, 0),
                                 high + high_offset(Kind, 8, 0) - high_offset(Kind, 0, 0),
                                 stage() + scales_at_[2], stage() + scales_at_[3]),
                 fragments);
    }
  }

  /// A task that has whole rows of the matrix takes its fixed splits in turn.
  template <int Rows>
  __device__ void multiply_in_splits(int stages, GemmSums& sums) {
    static_assert(Rows <= kSplitGemmInputRows);
    const bool whole = stages == gemm_.matrix.units();
#pragma unroll 1
    for (int split = 0;; ++split) {
      const int count = whole ? gemm_.matrix.split_units(split) : stages;
      float part[Rows / 2] = {};
      multiply<Rows>(count, part);
#pragma unroll
      for (int i = 0; i < Rows / 2; ++i) sums[i] += part[i];
      if ((stages -= count) == 0) return;
      await_stage();
    }
  }

  /// The first stage is full.
  template <int Rows, int Count>
  __device__ void multiply(int stages, float (&sums)[Count]) {
#pragma unroll 1
    for (;;) {
      Fragments fragments;
      read(fragments);
      const TileDescriptor input(shared_address(stage()));
      pin(fragments);
      pin(sums);
      begin_wgmma_group();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if constexpr (Fp8) {
          wgmma_fp8<Rows>(sums, fragments[i], input.at(32 * i));
        } else {
          wgmma<Rows>(sums, fragments[i], input.at(32 * i));
        }
      }
      end_wgmma_group();
      const auto finished = ring_;
      ring_.advance();
      if (--stages > 0) await_stage();
      await_wgmma<0>();
      pin(sums);
      finished.release();
      if (stages == 0) return;
    }
  }

  const Gemm& gemm_;
  std::byte* shared_;
  StageRing<Layout::kStages, Paired> ring_{shared_address(shared_) + Layout::kBarriersAt};
  int tile_ = uniform(threadIdx.x / 32) - kWarpgroupThreads / 32;
  int unit_at_ = uniform(Layout::kInputBytes + tile_ * gemm_.matrix.unit_bytes());
  int codes_at_ = kept(unit_at_ + codes_offset(Kind, 0, threadIdx.x % 32));  // of the lane's upper row
  int high_at_ =
      low_bits_of(Kind) < bits_of(Kind) ? kept(unit_at_ + high_offset(Kind, 0, threadIdx.x % 32)) : 0;
  int scales_at_[4] = {scale_word_at(0, 0), scale_word_at(0, 1), scale_word_at(8, 0), scale_word_at(8, 1)};
};

#endif

template <Codes Kind, bool Fp8, bool Paired>
__global__ void __launch_bounds__(kThreads, 1)
    gemm_kernel(const __grid_constant__ Gemm gemm, const __grid_constant__ GemmWork work) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  using Layout = GemmLayout<Kind, Fp8, Paired>;
  extern __shared__ __align__(1024) std::byte swizzled_shared[];
  if (threadIdx.x == 0) {
    prefetch_map(work.weights);
    prefetch_map(work.input);
    StageRing<Layout::kStages, Paired>(shared_address(swizzled_shared) + Layout::kBarriersAt)
        .initialize(gemm.gathers() ? kWarpgroupThreads + 1 : 1, kGemmTiles);
  }
  Paired ? sync_pair() : __syncthreads();
  if (uniform(threadIdx.x / kWarpgroupThreads) == 0) {
    give_up_registers<32>();
    GemmLoader<Kind, Fp8, Paired>(gemm, work, swizzled_shared).run();
  } else {
    claim_registers<112>();
    await_previous();
    let_next_start();
    GemmWarp<Kind, Fp8, Paired>(gemm, swizzled_shared).run();
  }
#endif
}

TensorMap map_weights(const Gemm& gemm, bool paired) {
  const Matrix& matrix = gemm.matrix;
  const int experts = matrix.rows / gemm.outputs();
  if (!matrix.quantized()) {
    return map_tensor(matrix.data, {int64_t{matrix.columns} * 2, gemm.outputs(), experts, kLineBytes,
                                    kGemmMatrixRows / (paired ? 2 : 1), true});
  }
  return map_tensor(matrix.data, {int64_t{matrix.units()} * matrix.unit_bytes(), gemm.outputs() / kTileRows,
                                  experts, matrix.unit_bytes(), kGemmTiles});
}

TensorMap map_input(const Gemm& gemm, int rows, int box_rows) {
  const int columns = gemm.matrix.columns;
  const int64_t row_bytes = gemm.rounded.codes != nullptr ? Fp8Rows::stride(columns) : 2 * columns;
  return map_tensor(gemm.lines(), {row_bytes, gemm.input_rows(rows), 1, kLineBytes, box_rows, true});
}

}  // namespace

void multiply_by_wgmma(const Queue& queue, const Gemm& gemm, int rows, const GemmShape& shape) {
  const int box_rows = gemm.routed() ? kGemmRowStep : shape.input_rows;
  const int groups = gemm.routed() ? gemm.routing.most_groups(rows) : ceil_div(rows, shape.input_rows);
  const bool paired = !gemm.matrix.quantized() && !gemm.routed() && groups % 2 == 0;
  const GemmWork work{.weights = map_weights(gemm, paired),
                      .input = map_input(gemm, rows, box_rows),
                      .box_rows = box_rows,
                      .rows = rows,
                      .groups = groups,
                      .shape = shape};
  const int tasks = work.groups * shape.splits * ceil_div(gemm.outputs(), kGemmMatrixRows);
  const auto launch_for = [&]<Codes Kind, bool Fp8 = false, bool Paired = false>() {
    launch<gemm_kernel<Kind, Fp8, Paired>>(queue, {std::min(tasks, queue.multiprocessors), Paired}, kThreads,
                                           GemmLayout<Kind, Fp8, Paired>::kBytes, gemm, work);
  };
  if (paired) return launch_for.operator()<Codes::bf16, false, true>();
  if (gemm.rounded.codes != nullptr) return launch_for.operator()<Codes::fp8, true>();
  with_codes(gemm.matrix, launch_for);
}

}  // namespace ingot::cuda
