#pragma once

#include <span>
#include <vector>

#include "device/cpu/attention.hpp"
#include "device/cpu/state_slots.hpp"

namespace ingot::cpu {

/// Runs the steps that choose blocks. First each segment stores its index keys. Then, for a wave of rows at a
/// time, the threads share out spans of keys to score, and then rows to choose for. A result holds the bits
/// of int32 numbers, and nothing after its last block.
class IndexRunner {
 public:
  /// It rotates queries as `attention` does.
  IndexRunner(const Plan& plan, const AttentionRunner& attention, const CompileOptions& options, int threads,
              Arena& arena);

  /// `first_rows` has an entry for each segment.
  void run(const Context& context, const PagePools& pools, const StateSlots& slots,
           const step::ChooseBlocks& choose, std::span<const RowPlace> places,
           std::span<const int> first_rows, Rows x, Rows out);

 private:
  class Layer;

  /// Consecutive rows of one segment, against one span of index keys.
  struct Task {
    int first_row;
    int rows;
    int first_block;
  };

  struct ThreadScratch {
    float* head_scores;
    uint32_t* ranked;
  };

  const AttentionRunner& attention_;
  std::vector<KvCache> caches_;
  std::vector<Rope> ropes_;
  int64_t most_blocks_ = 0;
  float* queries_;  // [rows of a wave][heads][key_size in whole blocks]
  float* scores_;   // [rows of a wave][most_blocks_]
  std::vector<ThreadScratch> threads_;
  std::vector<Task> tasks_;
};

}  // namespace ingot::cpu
