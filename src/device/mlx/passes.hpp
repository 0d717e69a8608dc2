// Divides rows among calls of MLX's own attention, which knows no pages. This runs on the host.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "plan/batch.hpp"

namespace ingot::mlx_device {

constexpr int kPageTokens = 32;
/// The position of a key that no query sees.
constexpr int32_t kHidden = std::numeric_limits<int32_t>::max();

/// The rows of a segment, and the keys that they see.
struct Reader {
  const Segment* segment = nullptr;
  int row = 0;  // the first, in the batch
  int queries = 0;
  int first_key = 0;
  int keys = 0;
  std::span<const PageId> pages;  // from that of `first_key`

  int offset() const { return first_key % kPageTokens; }
  PageId lowest_page() const { return std::ranges::min(pages); }
  int spanned_pages() const { return std::ranges::max(pages) - lowest_page() + 1; }
  bool consecutive() const { return std::ranges::is_sorted(pages) && spanned_pages() == std::ssize(pages); }
};

/// One attention call: a chunk of one sequence, or one row each of several.
struct Pass {
  int sequences = 0;
  std::vector<int32_t> rows;  // of the batch, [sequences, queries]
  bool in_place = false;      // `pages` are consecutive, and are read as a slice
  std::vector<PageId> pages;  // [sequences, n]
  int first = 0;              // the keys are `count` tokens of each sequence's pages, from this one
  int count = 0;
  /// [sequences, count]. Empty if the keys are in order and end at the last query.
  std::vector<int32_t> key_positions;
};

struct PassRules {
  int group = 0;
  int window = 0;
  int slice_tokens = 0;   // from this length, a call of its own costs a sequence less than a gather
  int gather_tokens = 0;  // the most that several sequences gather at once
};

/// One for each segment, which it refers to.
std::vector<Reader> readers_of(const std::vector<Segment>& segments, const PassRules& rules);

/// Their rows in the batch, in turn.
std::vector<int32_t> rows_of(std::span<const Reader> readers);

/// Every row of the readers is in one pass.
std::vector<Pass> plan_passes(const std::vector<Reader>& readers, const PassRules& rules);

}  // namespace ingot::mlx_device
