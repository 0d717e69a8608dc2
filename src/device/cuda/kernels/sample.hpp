// Sampling on the device, by the rules of `plan/sampler.hpp`.
#pragma once

#include "device/cuda/driver.hpp"
#include "plan/batch.hpp"

namespace ingot::cuda {

constexpr int kSamplerThreads = 1024;

struct SampleResult {
  Token token;
  float logprob;
  Candidate top[kMaxTopCandidates];  // NOLINT(modernize-avoid-c-arrays): written by a kernel
};

/// A `Readout` as the kernel reads it.
struct SampleTask {
  SampleResult* result = nullptr;  // in pinned host memory; null in an unused entry
  SamplerSettings settings;
  int32_t slot = 0;
  int32_t position = 0;
  Token target = kNoToken;
  int32_t top = -1;
  int32_t counts_last_sample = 0;  // 1 if the slot's last sample is missing from the adjustments
  int32_t adjustment_count = 0;
  TokenAdjustment* adjustments = nullptr;  // used up by the kernel
  const uint32_t* mask = nullptr;          // in pinned host memory
};

/// Of the logits that one thread of the sampler takes.
struct alignas(16) LogitSummary {
  uint64_t best;  // the largest, with its token
  float total;    // of their weights beside that one's, if logprobs are wanted
};

/// `logits` is [tasks, stride], and ends as it began but for what masks rule out.
/// `summaries` is scratch, with `kSamplerThreads` items for each task.
void sample(const Queue& queue, const SampleTask* tasks, int task_count, float* logits, int vocabulary,
            int stride, Token* last_samples, LogitSummary* summaries);

}  // namespace ingot::cuda
