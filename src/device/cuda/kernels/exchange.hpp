// Kernels that hand rows to experts on the CPU, and take those experts' matrices from it.
#pragma once

#include "device/cpu/strip_layout.hpp"
#include "device/cuda/kernels/experts.hpp"

namespace ingot::cuda {

/// In pinned memory. The GPU posts a request by setting `layer`, and the CPU answers by clearing it.
struct Mailbox {
  static constexpr uint32_t kEmpty = 0;

  uint32_t layer = kEmpty;  // counted from 1
  int32_t rows = 0;
};

/// As `cpu::Choice`.
struct PostedChoice {
  int32_t expert;
  float weight;
  int32_t unused;
};

struct Posting {
  Routing routing;
  const Bf16* input = nullptr;  // [rows, padded width]
  int width = 0;
  const float* factors = nullptr;      // as in `Experts`
  const int32_t* used_rows = nullptr;  // the others only fill a bucket
  int layer = 0;
  // These are in pinned memory.
  Mailbox* mailbox = nullptr;
  float* rows = nullptr;
  int64_t row_stride = 0;
  PostedChoice* choices = nullptr;  // [rows, chosen]
};

/// Chooses each row's experts, and posts the rows and the choices.
void post_rows(const Queue& queue, const Posting& posting, int rows);

/// Whole experts as the CPU has packed them, copied to the GPU.
struct PackedExperts {
  const std::byte* data = nullptr;
  cpu::StripLayout layout;
  int first = 0;
  int count = 0;
  int rows = 0;  // of each
  int columns = 0;
};

/// As `pack_rows`.
void repack_experts(const Queue& queue, const PackedExperts& source, const Matrix& matrix,
                    RowPlacement placement);

}  // namespace ingot::cuda
