// Routed experts. A "choice" is one row's choice of one expert; row r makes those from r * chosen on.
#pragma once

#include <algorithm>

#include "device/cuda/kernels/rowwise.hpp"

namespace ingot::cuda {

constexpr int kMostExperts = 512;
constexpr int kExpertSlots = 1024;  // room for a shared one too
constexpr int kMostChosen = 32;
/// The most rows of the input that a block of `gemm.cu` takes at a time.
constexpr int kGemmInputRows = 128;
/// Or with fixed splits, when half of its registers hold the sum of the earlier ones.
constexpr int kSplitGemmInputRows = 64;

/// Choices of one expert that are multiplied together: `count` entries of `Routing::order` from `first` on.
struct alignas(16) ExpertGroup {
  int32_t expert = 0;
  int32_t first = 0;
  int32_t count = 0;  // 0 in an unused entry
};

struct Routing {
  const float* logits = nullptr;  // [rows, logit_stride]
  int logit_stride = 0;
  int experts = 0;
  int chosen = 0;
  /// The last of `experts` is every row's last choice, with the sigmoid of its logit for a weight.
  bool shares = false;
  bool renormalize = true;
  const float* scales = nullptr;
  /// As in `SigmoidScores`, if there are groups at all.
  struct {
    const float* bias = nullptr;
    int groups = 0;
    int open_groups = 0;
    float epsilon = 0;
  } sigmoid;

  int32_t* tickets =
      nullptr;  // of each choice: its place in its expert's queue, times kExpertSlots, plus the expert
  float* weights = nullptr;  // of each choice
  int32_t* order = nullptr;  // the choices, sorted by expert
  ExpertGroup* groups = nullptr;
  int32_t* counts = nullptr;  // of each of kExpertSlots, and then of finished blocks; zero between launches

  bool wgmma = false;   // as in `Queue`
  bool splits = false;  // a matrix has several fixed splits

  /// Rows that seldom choose the same expert need no sorting: see `Matmul::routing`.
  constexpr bool takes_rows_apart(int rows) const {
    return rows == 1 || (rows <= 8 && 2 * rows * chosen <= experts);
  }
  /// Whether `gemm.cu` does the matmuls. Smaller groups only wait for their weights.
  constexpr bool by_wgmma(int rows) const { return wgmma && rows > 8 && rows * chosen > 12 * experts; }
  /// The most choices in a group.
  constexpr int group_size(int rows) const {
    if (by_wgmma(rows)) return splits ? kSplitGemmInputRows : kGemmInputRows;
    return rows <= 8 || rows * chosen <= 2 * experts ? 8 : splits || rows * chosen <= 12 * experts ? 16 : 64;
  }
  constexpr int most_groups(int rows) const {
    return std::min(rows * chosen, rows * chosen / group_size(rows) + experts);
  }
};

/// Chooses each row's experts, and sorts the choices into groups.
void route(const Queue& queue, const Routing& routing, int rows);

struct Experts {
  Routing routing;
  Matrix gate_up;  // each expert's rows padded, gate and up alternating in runs of eight; for relu, only up
  Matrix down;
  const float* gate_up_bias = nullptr;
  const float* down_bias = nullptr;
  Activation activation = Activation::silu;
  float limit = 0;
  const Bf16* input = nullptr;
  const float* factors = nullptr;  // if set, each row of the input still lacks its own
  Bf16* inner = nullptr;           // [choices in their sorted order, down.columns]
  Bf16* results = nullptr;  // [choices, padded output width], weighted and still to be summed; or [rows, that
                            // width] in f32
};

/// Follows `route` directly.
void multiply_experts(const Queue& queue, const Experts& experts, int rows);

}  // namespace ingot::cuda
