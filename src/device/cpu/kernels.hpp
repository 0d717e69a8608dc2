// The micro-kernels of one instruction set, and the layouts that they read.
//
// Every product puts its outputs across the lanes of a vector and walks the inputs in order. No sum crosses
// lanes, so a result does not depend on the tile, the thread or the batch that computed it.
//
// The kernels are compiled with wider instructions than the rest, so this header defines no function: the
// linker could pick their copy of it for everyone.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/numbers.hpp"

namespace ingot::cpu {

/// The outputs of one product. They lie in strips of two vectors.
constexpr int kPanelWidth = 32;
/// The activations, or the channels of an int8 cache, that share a scale.
constexpr int kBlock = 32;
/// A page's keys are one panel.
constexpr int kPageTokens = kPanelWidth;
/// Attention takes a softmax over each span of this many keys, counted from position 0, and merges them.
constexpr int kSpanTokens = 256;

/// `kPanelWidth` rows of a matrix, one strip after another. With W rows in a strip, it holds
///   floats:     [columns][W] values
///   quantized:  [groups][scale, offset][W] values, then [columns / kBlock][bits][W] 32-bit words
/// A run of W bf16 values alternates between the strip's two vectors, so that a shift or a mask widens them.
///
/// A block is 8 steps of 4 codes, one in each byte of a word. A code is split into a low part of
/// `kLowBits<bits>` and the rest. Parts of n bits fill n words: step s is in word s * n / 8, from bit
/// s * n % 8 of each byte. The words of the low parts come first.
struct Panel {
  const std::byte* data;
  int64_t strip_bytes;
  int columns;
  FloatType type;
  int bits;  // 0 for floats
  int group;
};

template <int Bits>
constexpr int kLowBits = Bits == 8 ? 8 : Bits / 4 * 2 + 2;

/// Rows of activations. For a float panel they are floats. For a quantized one, with B = columns / kBlock,
/// each is int8 [columns] and then floats [4][B]: the scale of each block, and the sum of the rounded
/// values in each group of 32, of 64 and of 128.
struct Activations {
  const std::byte* data;
  int64_t row_bytes;
  int rows;
};

/// What turns the products of a panel into results: `(silu(gate + gate_bias) *) (sums + bias) + residual`.
/// All but `sums` and `out` may be null.
struct Epilogue {
  const float* sums;  // [rows][kPanelWidth]
  const float* bias;  // [kPanelWidth]
  const float* gate;
  const float* gate_bias;
  const float* residual;  // laid out as `out` is, and may be it
  float* out;
  int64_t out_stride;
  int rows;
  int width;  // at most kPanelWidth
};

/// Keys [first, end), counted from the start of a span.
struct KeyRange {
  int first;
  int end;
};

/// Follows the weighted values of one query over one span.
struct SoftmaxState {
  float largest;  // of the scores
  float total;    // of exp(score - largest)
};

/// Some queries against one span of one cached head. In a page, that head is
///   keys [head_size][kPageTokens], values [kPageTokens][head_size]
/// in f16, or in int8 followed by f16 scales [keys, values][blocks of the head][kPageTokens].
struct AttentionSpan {
  const std::byte* const* pages;  // the head in each page of the span
  bool int8;
  int head_size;
  KeyRange keys;  // covers `visible`; everything outside it may be stale
  int count;
  const float* queries;     // [count][head_size], already scaled
  const KeyRange* visible;  // [count]; may be empty
  float* scores;            // scratch, [count][kScoreStride]
  float* out;               // [count][out_stride]: head_size rounded up to kPanelWidth, and a SoftmaxState
  int64_t out_stride;
};

constexpr int kScoreStride = kSpanTokens + 16;  // not a power of two, so that rows spread over cache sets
constexpr int kMaxHeadSize = 1024;

struct Kernels {
  const char* name;
  int lanes;

  /// RMS norm. `out` may be `x`.
  void (*normalize)(const float* x, const float* weight, float epsilon, int count, float* out);
  /// Writes one row of quantized `Activations`. `count` is a multiple of kBlock.
  void (*quantize)(const float* x, int count, std::byte* out);
  /// To f16, saturating. `count` is a multiple of kBlock.
  void (*narrow)(const float* x, int count, uint16_t* out);
  /// Writes [rows][kPanelWidth]. For a quantized panel, `scratch` has room for a strip of 8 bits and f32.
  void (*multiply)(const Panel& panel, const Activations& x, std::byte* scratch, float* out);
  void (*finish)(const Epilogue& epilogue);
  void (*attend)(const AttentionSpan& span);
  /// Reads memory as fast as a core can. `bytes` is a multiple of 64.
  uint32_t (*checksum)(const std::byte* data, int64_t bytes);
};

extern const Kernels kAvx2Kernels;
extern const Kernels kAvx512Kernels;
extern const Kernels kNeonKernels;
extern const Kernels kPortableKernels;

}  // namespace ingot::cpu
