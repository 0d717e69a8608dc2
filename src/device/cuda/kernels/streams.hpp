// Several residual streams, which lie side by side in a row.
#pragma once

#include "device/cuda/kernels/rowwise.hpp"

namespace ingot::cuda {

/// So that a block has a thread for each eight values of a stream and of the row's padding.
constexpr int kWidestStream = 8192 - kPadding;

struct StreamShape {
  int count = 0;
  int width = 0;  // of each: a multiple of 8

  constexpr int stride() const { return padded(count * width); }
};

/// See `op::ReadStreams`.
struct StreamsRead {
  StreamShape shape;
  Operand gates;
  Operand input;
  Bf16* output = nullptr;
};

/// `op::WriteStreams`, a norm of each stream, or the one and then the other.
struct StreamsWrite {
  StreamShape shape;
  Operand input;
  Operand term;  // absent if there is only the norm
  Operand logits;
  int logit_stride = 0;
  int first_logit = 0;
  float* sum = nullptr;
  Norm norm;  // its weight covers all streams
  Bf16* normed = nullptr;
};

/// See `op::MatchStreams`.
struct StreamsMatch {
  StreamShape shape;
  Operand queries;
  Operand keys;
  Operand values;
  float* output = nullptr;
};

void read_streams(const Queue& queue, const StreamsRead& step, int rows);
void write_streams(const Queue& queue, const StreamsWrite& step, int rows);
void match_streams(const Queue& queue, const StreamsMatch& step, int rows);

}  // namespace ingot::cuda
