// What the warpgroups of `gemm.cu` share: a ring of operands, and the tasks that they belong to.
#pragma once

#include "device/cuda/kernels/gemm.hpp"
#include "device/cuda/kernels/hopper.cuh"

namespace ingot::cuda {

/// Each has a warp of its own.
constexpr int kGemmTiles = kGemmMatrixRows / kTileRows;
constexpr int kWarpgroupRows = 4 * kTileRows;
static_assert(kGemmInputRows == kWarpgroupThreads);

/// What the loading warpgroup tells the others.
struct alignas(16) GemmTask {
  int count;  // of input rows; 0 after the last task
  int stages;
  int first_output;
  int matrix_row;
  int32_t output_rows[kGemmInputRows];
  float factors[kGemmInputRows];      // `Gemm::factors`, or where it scatters the weights of the choices
  uint8_t exponents[kGemmInputRows];  // of `Gemm::rounded`
};

/// A warpgroup transposes its results through shared memory, `kGemmRowStep` lines at a time. The padding
/// avoids bank conflicts.
constexpr int kResultLineBytes = kWarpgroupRows * sizeof(Bf16) + 16;
constexpr int kResultBytes = kGemmRowStep * kResultLineBytes;

/// A stage is a swizzled line of each input row, and then the weights that it meets, tile after tile. A line
/// is one unit in bf16, and two with `Fp8` inputs. `Paired` blocks have the same weights, and each fetches
/// half.
template <Codes Kind, bool Fp8, bool Paired>
struct GemmLayout {
  static constexpr int kUnits = Fp8 ? 2 : 1;
  static constexpr int kInputBytes = kGemmInputRows * kLineBytes;
  static constexpr int kScaleWords = Fp8 ? 1 : most_scale_words(Kind);
  static constexpr int kUnitBytes =
      kGemmTiles * Matrix{.codes = Kind, .scale_words = kScaleWords}.unit_bytes();
  static constexpr int kStageBytes = kInputBytes + kUnits * kUnitBytes;
  static constexpr int kStages = std::min(7, (200 << 10) / kStageBytes);
  /// A task has at least one stage, so these cover those in the ring, one being ended, one waiting for
  /// the ring and one being written.
  static constexpr int kTasks = kStages + 3;

  static constexpr int kResultsAt = kStages * kStageBytes;
  static constexpr int kTasksAt = kResultsAt + kGemmTiles / 4 * kResultBytes;
  static constexpr int kBarriersAt = kTasksAt + kTasks * sizeof(GemmTask);
  static constexpr int kBytes = kBarriersAt + 16 * kStages;
  static_assert(kStageBytes % 1024 == 0);
};

}  // namespace ingot::cuda
