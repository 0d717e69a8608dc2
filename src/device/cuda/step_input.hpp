// A batch as the kernels read it: one block of bytes, copied to the GPU before the step.
#pragma once

#include <vector>

#include "device/cuda/kernels/sample.hpp"
#include "device/cuda/program.hpp"

namespace ingot::cuda {

/// Every pointer is into the block's place on the device.
struct StepInput {
  /// Each segment is one row, and some have a readout. The counts are then rounded up to a bucket, and for
  /// one bucket all fields but the copies are the same in every step, so that a CUDA graph can replay it.
  bool replayable = false;
  int rows = 0;
  int readouts = 0;
  const Token* tokens = nullptr;
  const int32_t* readout_rows = nullptr;
  const SampleTask* tasks = nullptr;
  std::vector<DecodeWork> decode;  // for each cache group
  std::vector<PrefillWork> prefill;
  DeltaWork delta;
  const PageCopy* copies = nullptr;
};

/// Writes the block into `bytes`, for the address `device`. Readout i will be answered in `results[i]`.
StepInput encode_step(const Batch& batch, const Program& program, SampleResult* results, std::byte* device,
                      std::vector<std::byte>& bytes);

}  // namespace ingot::cuda
