// A batch as the kernels read it: one block of bytes, copied to the GPU before the step.
#pragma once

#include <vector>

#include "device/cuda/kernels/sample.hpp"
#include "device/cuda/program.hpp"

namespace ingot::cuda {

/// Of one cache group.
struct AttentionWork {
  PrefillWork prefill;
  int wgmma_tiles = 0;  // in an `OrderedGroup`, the first so many of its tiles are in none of `ordered`
  DecodeWork decode;    // in any other group
  IndexWork index;      // if its caches are indexed
  std::array<OrderedWork, 2> ordered;  // the tiles, and the segments of one row
};

/// But for the n-grams, every pointer is into the block's place on the device.
struct StepInput {
  /// Each segment is one row of text, and some have a readout. The counts are then rounded up to a bucket.
  bool bucketed = false;
  /// Not empty if a CUDA graph can replay the step, as it can one that is bucketed or that checks the drafts
  /// of a few streams. Steps of one shape are the same in all fields but the copies.
  std::vector<int> shape;
  bool guesses = false;
  int rows = 0;
  int readouts = 0;
  const int32_t* used_counts = nullptr;  // those two, before any rounding
  bool has_images = false;
  const Token* tokens = nullptr;
  const RowPlace* places = nullptr;
  const int32_t* readout_rows = nullptr;
  const int32_t* readout_offsets = nullptr;  // in their segments
  AdapterTiles adapted_rows;
  int32_t* done_flags = nullptr;  // zeros: a `Matmul::input_done` for each matmul with updates
  AdapterTiles adapted_readouts;
  const float* ngram_rows = nullptr;     // on the host
  const DraftRow* draft_rows = nullptr;  // if the plan has a draft graph
  const SampleTask* tasks = nullptr;
  std::vector<AttentionWork> attention;
  DeltaWork delta;
  const PageCopy* copies = nullptr;
  PatchGrid grid;  // all that a tower's steps read
};

/// Pinned host memory that the sampler reaches itself.
struct SamplerMemory {
  SampleResult* results = nullptr;  // one for each readout
  uint32_t* masks = nullptr;        // one for each readout that has a mask, `Program::mask_words` apart
};

/// Writes the block into `bytes`, for the address `device`.
StepInput encode_step(const Batch& batch, const Program& program, SamplerMemory memory, std::byte* device,
                      std::vector<std::byte>& bytes);

}  // namespace ingot::cuda
