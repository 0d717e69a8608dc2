// The micro-kernels of one instruction set, and the layouts that they read.
//
// Every product puts its outputs across the lanes of a vector and walks the inputs in order. No sum crosses
// lanes, so a result does not depend on the tile, the thread or the batch that computed it. The scores of
// `Entries` do sum across lanes, but in one order.
//
// The kernels are compiled with wider instructions than the rest, so this header defines no function: the
// linker could pick their copy of it for everyone.
#pragma once

#include <cstddef>
#include <cstdint>

#include "plan/plan.hpp"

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
///   affine:     [groups][scale, offset][W] values, then [columns / kBlock][bits][W] 32-bit words
///   the others: [groups][W] scales, padded to kScaleRun bytes a row, then any [W] f32 factors, then such
///   words, or for FP8 [columns][W] codes
/// A run of W bf16 values alternates between the strip's two vectors, so that a shift or a mask widens them.
/// For `MatrixKernels::multiply_pairs`, bf16 values lie as [columns / 2][W][2] instead.
///
/// A block is 8 steps of 4 codes, one in each byte of a word. A code is split into a low part of
/// `low_bits(bits)` and the rest. Parts of n bits fill n words: step s is in word s * n / 8, from bit
/// s * n % 8 of each byte. The words of the low parts come first.
struct Panel {
  const std::byte* data;
  int64_t strip_bytes;
  int columns;  // in whole blocks if quantized
  WeightFormat format;
};

/// Keeps the codes that follow scales aligned.
constexpr int kScaleRun = 4;
/// A small level is multiplied as an unsigned byte, with this added. That of an FP4 code is doubled first.
constexpr int kLevelCentre = 32;

constexpr int low_bits(int bits) {
  return bits == 8 ? 8 : bits / 4 * 2 + 2;
}

/// The forms of a row of activations, with B = columns / kBlock.
enum class InputForm : uint8_t {
  floats,     // for a panel of floats or FP8
  int8,       // for other codes: int8 [columns], and then the `BlockNumbers`
  wide_int8,  // the same, where each two blocks have the same scale
  split,      // for bf16 in pairs: [B][each value rounded to bf16, what that lacks][kBlock] in bf16
};

constexpr int kInputForms = 4;

/// Rows in one such form.
struct Activations {
  const std::byte* data;
  int64_t row_bytes;
  int rows;
};

/// Arrays of 32-bit numbers, by where they begin in units of B. The blocks' scales come first.
struct BlockNumbers {
  /// Of the rounded values in each group of 16, and then of 32, 64 and 128. These begin 2, 3 and 4 later.
  static constexpr int kSums = 1;
  /// For each block, and then for each half of one: the start of an integer sum that cancels `kLevelCentre`.
  static constexpr int kStarts = 6;
  static constexpr int kEnd = 9;
};

constexpr int kActivationBlockBytes = kBlock + 4 * BlockNumbers::kEnd;

/// What the ops do to a product after adding its bias, in this order.
struct Finish {
  Activation activation = Activation::silu;  // of a gate; relu needs none
  float limit = 0;
  float soft_cap = 0;
  float scale = 1;         // of the sum with a residual
  bool activates = false;  // Without a gate, `activation` applies to the product itself.
};

/// What turns the products of a panel into results. All but `sums` and `out` may be null.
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
  Finish finish;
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
/// in f16, or in int8 followed by f16 scales [keys, values][blocks of the head][kPageTokens]. A latent cache
/// has only the keys and their scales.
struct AttentionSpan {
  const std::byte* const* pages;   // the head in each page of the span
  const std::byte* const* values;  // likewise; for a latent cache, transposed copies of the keys
  bool int8;
  int sides;  // as in `KvCache`
  int head_size;
  KeyRange keys;  // covers `visible`; everything outside it may be stale
  int count;
  const float* queries;     // [count][head_size], already scaled
  const KeyRange* visible;  // [count]; may be empty
  float* scores;            // scratch, [count][kScoreStride]
  float* out;               // [count][out_stride]: head_size rounded up to kPanelWidth, and a SoftmaxState
  int64_t out_stride;
};

/// Keys or values that may lie anywhere. Each is `size` f16 values, or as many int8 codes and then an f32
/// scale for each block of them.
struct Entries {
  const std::byte* const* at;  // [count + kEntriesAhead]; those beyond the count repeat any of the others
  int count;                   // up to kSpanTokens
  int size;                    // in whole blocks
  bool int8;
};

constexpr int kEntriesAhead = 32;

/// Some queries against some keys.
struct EntryScores {
  Entries keys;
  int count;
  const float* queries;  // [count][keys.size]
  float* scores;         // [count][kScoreStride]
};

/// As `AttentionSpan`, where every query sees all the keys.
struct EntrySpan {
  EntryScores scoring;
  int64_t value_offset;  // in bytes, from a key
  float* out;
  int64_t out_stride;
};

constexpr int kScoreStride = kSpanTokens + 16;  // not a power of two, so that rows spread over cache sets
constexpr int kMaxHeadSize = 1024;

/// The keys of a picture that pass through the softmax at once. Every tile of rows divides it.
constexpr int kPatchSpan = 120;

/// `kPanelWidth` queries of one head against all patches.
struct PatchQueries {
  const float* queries;  // [head_size][kPanelWidth], already scaled
  const float* keys;     // [patches][head_size]
  const float* values;   // [spans][head_size][kPatchSpan]
  int head_size;
  int patches;
  float* out;  // [head_size][kPanelWidth]
};

/// Some channels of one token in a causal convolution.
struct ConvolutionRun {
  const float* const* inputs;  // oldest first; a tap meets every `dilation`th
  int64_t dilation;
  const float* weights;  // [taps][weight_stride]
  int64_t weight_stride;
  const float* bias;  // or null
  bool activates;     // with silu
  int taps;
  int count;
  float* out;
};

/// What one token does to the state of one head.
struct DeltaRates {
  float decay;
  float gain;  // of the correction
};

/// Consecutive tokens through one value head of a gated delta layer. Its state is [strips][key_size][W],
/// where the strips cover `value_size` rounded up to kPanelWidth.
struct DeltaRun {
  const float* state_in;
  float* state_out;  // may be `state_in`
  int key_size;
  int value_size;
  int rows;
  const float* queries;
  const float* keys;
  const float* values;
  int64_t stride;  // of those three
  const DeltaRates* rates;
  float* out;
  int64_t out_stride;
  bool corrects;  // what the state recalls for a key is taken from its value; not in Mamba
};

/// Faster matmuls than those that every instruction set shares. What they lack is null.
struct MatrixKernels {
  const char* name;
  /// As `Kernels::multiply` and with the same bits, for int8 activations of `kMatrixRows` rows or more.
  void (*multiply_codes)(const Panel& panel, const Activations& x, std::byte* scratch, float* out);
  /// As `Kernels::multiply`, for `InputForm::wide_int8`, and affine codes of 4 bits in groups of 64 or
  /// more.
  void (*multiply_wide)(const Panel& panel, const Activations& x, std::byte* scratch, float* out);
  /// Writes one row of `InputForm::split`. `count` is a multiple of kBlock.
  void (*split)(const float* x, int count, std::byte* out);
  /// Writes [count][rows][kPanelWidth], for panels of bf16 in pairs that have the same columns. Its sums
  /// round otherwise than those of vectors, so it takes any number of rows.
  void (*multiply_pairs)(const Panel* panels, int count, const Activations& x, float* out);
};

constexpr int kMatrixRows = 16;

struct Kernels {
  const char* name;
  int lanes;

  /// RMS norm. `out` may be `x`.
  void (*normalize)(const float* x, const float* weight, float epsilon, int count, float* out);
  /// Likewise after subtracting the mean, and then adds `bias`.
  void (*standardize)(const float* x, const float* weight, const float* bias, float epsilon, int count,
                      float* out);
  /// `(a + b * weight) * scale`. `out` may be either.
  void (*combine)(const float* a, const float* b, float weight, float scale, int count, float* out);
  /// `a * b`. `out` may be either.
  void (*times)(const float* a, const float* b, int count, float* out);
  /// `out` may be `x`.
  void (*clamp)(const float* x, float low, float high, int count, float* out);
  /// Rotates each pair `(a[i], b[i])` in place.
  void (*rotate)(const float* cosines, const float* sines, int count, float* a, float* b);
  /// Writes one row of quantized `Activations`. `count` is a multiple of half a block; zeros fill the rest.
  /// If `wide`, it is a multiple of two blocks.
  void (*quantize)(const float* x, int count, bool wide, std::byte* out);
  /// To f16, saturating. `count` is a multiple of kBlock.
  void (*narrow)(const float* x, int count, uint16_t* out);
  /// Writes [rows][kPanelWidth]. For a quantized panel, `scratch` has room for a strip of 8 bits, and f32 in
  /// groups of 16.
  void (*multiply)(const Panel& panel, const Activations& x, std::byte* scratch, float* out);
  /// Adds row r of the product with a panel of floats to row `places[r]` of `sums`, [rows][kPanelWidth].
  void (*add_product)(const Panel& panel, const Activations& x, const int* places, float* sums);
  void (*finish)(const Epilogue& epilogue);
  /// `multiply` and then `finish`, for many rows, a panel of floats and no gate. It has `sums` of its own.
  void (*project)(const Panel& panel, const Activations& x, const Epilogue& epilogue);
  /// `activation(gate) * x`, where a null `x` stands for ones. `out` may be either.
  void (*gate)(Activation activation, const float* gate, const float* x, int count, float* out);
  /// `out += sigmoid(gate) * x`.
  void (*add_gated)(const float* gate, const float* x, int count, float* out);
  float (*dot)(const float* a, const float* b, int count);
  void (*attend)(const AttentionSpan& span);
  void (*score_entries)(const EntryScores& scoring);
  void (*attend_entries)(const EntrySpan& span);
  void (*attend_patches)(const PatchQueries& tile);
  /// Returns the sum of the squares of what it writes.
  float (*convolve)(const ConvolutionRun& run);
  void (*recur)(const DeltaRun& run);
  /// Reads memory as fast as a core can. `bytes` is a multiple of 64.
  uint32_t (*checksum)(const std::byte* data, int64_t bytes);

  MatrixKernels matrix{};
};

extern const Kernels kAvx2Kernels;
extern const Kernels kAvx512Kernels;
extern const Kernels kNeonKernels;
extern const Kernels kPortableKernels;

extern const MatrixKernels kAmxKernels;
extern const MatrixKernels kNeonI8mmKernels;

}  // namespace ingot::cpu
