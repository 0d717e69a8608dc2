// What a draft layer needs of the decoder's rows.
#pragma once

#include "device/cuda/kernels/attention.hpp"

namespace ingot::cuda {

/// As `DraftRow::previous`: the row before it in the step.
constexpr int32_t kRowAbove = kNoRow - 1;

struct alignas(16) DraftRow {
  int32_t position = -1;  // as it is in an unused entry
  int32_t table = 0;      // where its page table starts, for the draft layer's cache
  int32_t previous = kNoRow;
  int32_t kept_at = kNoRow;
};

/// See `op::Previous`.
struct PreviousRows {
  Operand input;
  const Bf16* kept = nullptr;
  Bf16* output = nullptr;
  int stride = 0;  // of all three
};

/// See `op::Keep`.
struct KeepRows {
  Operand input;
  Bf16* kept = nullptr;
  int stride = 0;  // of both
};

void take_previous_rows(const Queue& queue, const PreviousRows& step, const DraftRow* rows, int count);
void keep_rows(const Queue& queue, const KeepRows& step, const DraftRow* rows, int count);

/// Attention without heads, for segments of any length.
void store_heads(const Queue& queue, const Attention& attention, const DraftRow* rows, int count,
                 const int32_t* tables, const RowPlace* places);

}  // namespace ingot::cuda
