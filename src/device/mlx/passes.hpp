// MLX has no paged attention. This divides a step's rows among plain attention calls, on the host.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "plan/batch.hpp"

namespace ingot::mlx_device {

constexpr int kPageTokens = 32;
/// The position of a key that no query sees.
constexpr int32_t kHidden = std::numeric_limits<int32_t>::max();

/// One attention call: a chunk of one sequence, or one row each of several.
struct Pass {
  int sequences = 0;
  std::vector<int32_t> rows;  // of the batch, [sequences, queries]
  bool in_place = false;      // `pages` are consecutive, and are read as a slice
  std::vector<PageId> pages;  // [sequences, n]
  int first = 0;              // the keys are `count` tokens of each sequence's pages, from this one
  int count = 0;
  /// [sequences, count]. Empty if the keys are in order, end at the last query and are all in every window.
  std::vector<int32_t> key_positions;
};

struct PassRules {
  int group = 0;
  int window = 0;
  int slice_tokens = 0;   // from this length, a call of its own costs a sequence less than a gather
  int gather_tokens = 0;  // the most that several sequences gather at once
};

/// Every row of the segments is in one pass.
std::vector<Pass> plan_passes(const std::vector<Segment>& segments, const PassRules& rules);

}  // namespace ingot::mlx_device
