// Products of int8 activations and codes with `smmla`, which multiplies eight bytes of two rows by eight of
// two outputs. That is twice the work of a dot product.
#if defined(__aarch64__) && defined(__linux__)

#include <arm_neon.h>

#include <utility>

#include "device/cpu/kernels.hpp"

namespace ingot::cpu {
namespace {

// clang-format off
#include "device/cpu/kernels/neon.inc"
#include "device/cpu/kernels/vectors.inc"
#include "device/cpu/kernels/quantized_strip.inc"
#include "device/cpu/kernels/quantized_sums.inc"
// clang-format on

/// With these, both the integer and the float sums stay in registers.
constexpr int kRowPairs = 2;
constexpr int kTileRows = 2 * kRowPairs;
/// The codes of a strip in two steps, which one round of `smmla` takes.
constexpr int kRoundBytes = 2 * kWordRowBytes;

/// The low eight bytes of both, or the high ones.
INGOT_INLINE Ints zip_halves(Ints a, Ints b, int half) {
  return half == 0 ? __builtin_shufflevector(a, b, 0, 1, 4, 5) : __builtin_shufflevector(a, b, 2, 3, 6, 7);
}

/// Rearranges each round of unpacked codes as [outputs][8] signed bytes.
template <Coding Code>
void join_steps(std::byte* codes, int blocks) {
  constexpr auto kCentres = static_cast<int32_t>(0x01010101U * BlockDot<Code.dot_bits()>::kCentre);
  for (int round = 0; round < blocks * kSteps / 2; ++round, codes += kRoundBytes) {
    Ints steps[2][2];
    INGOT_UNROLL for (int i = 0; i < 4; ++i) steps[i / 2][i % 2] =
        load<Ints>(codes + i * sizeof(Ints)) ^ kCentres;
    INGOT_UNROLL for (int h = 0; h < 2; ++h) {
      store(codes + 2 * h * sizeof(Ints), __builtin_shufflevector(steps[0][h], steps[1][h], 0, 4, 1, 5));
      store(codes + (2 * h + 1) * sizeof(Ints),
            __builtin_shufflevector(steps[0][h], steps[1][h], 2, 6, 3, 7));
    }
  }
}

template <Coding Code>
[[gnu::noinline]] void code_tile(QuantizedStrip<Code> strip, const std::byte* x, int64_t row_bytes,
                                 float* out) {
  constexpr int kPartBytes = kBlock / Code.parts;
  start_sums<Code, kTileRows>(strip, x, row_bytes, out);
  Floats sums[kTileRows][2];
  INGOT_UNROLL for (int i = 0; i < 2 * kTileRows; ++i) sums[i / 2][i % 2] =
      load<Floats>(out + i / 2 * kPanelWidth + i % 2 * kLanes);
  const std::byte* x_scales = x + strip.blocks * kBlock;
  const std::byte* starts = x_scales + 4 * strip.blocks * (BlockNumbers::kStarts + Code.parts - 1);
  const std::byte* codes = strip.codes;
  for (int part = 0; part < strip.blocks * Code.parts; ++part, x += kPartBytes) {
    int32x4_t dots[kRowPairs][4] = {};  // for each two outputs, [row][output]
    INGOT_UNROLL for (int round = 0; round < kPartBytes / 8; ++round, codes += kRoundBytes) {
      INGOT_UNROLL for (int p = 0; p < kRowPairs; ++p) {
        const std::byte* row = x + 2 * p * row_bytes + round / 2 * sizeof(Ints);
        const Ints inputs = zip_halves(load<Ints>(row), load<Ints>(row + row_bytes), round % 2);
        INGOT_UNROLL for (int o = 0; o < 4; ++o) dots[p][o] =
            vmmlaq_s32(dots[p][o], int8x16_t(inputs), load<int8x16_t>(codes + o * sizeof(Ints)));
      }
    }
    const Strip scales = strip.scales(Code.parts == 2 ? part : part >> strip.group_shift);
    INGOT_UNROLL for (int r = 0; r < kTileRows; ++r) {
      const float x_scale = load<float>(x_scales + r * row_bytes + 4 * (part / Code.parts));
      INGOT_UNROLL for (int h = 0; h < 2; ++h) {
        Ints dot = zip_halves(Ints(dots[r / 2][2 * h]), Ints(dots[r / 2][2 * h + 1]), r % 2);
        if constexpr (Code.has_small_levels()) dot += load<int32_t>(starts + r * row_bytes + 4 * part);
        sums[r][h] = multiply_add(to_floats(dot), scales.half[h] * x_scale, sums[r][h]);
      }
    }
  }
  INGOT_UNROLL for (int i = 0; i < 2 * kTileRows; ++i)
      store(out + i / 2 * kPanelWidth + i % 2 * kLanes, sums[i / 2][i % 2]);
}

/// `strip` lies in `scratch`.
template <Coding Code>
void multiply_unpacked(QuantizedStrip<Code> strip, std::byte* scratch, const Activations& x, float* out) {
  join_steps<Code>(scratch + (strip.codes - scratch), strip.blocks);
  for_each_whole_tile<kTileRows>(x.rows, [&](int row) {
    code_tile(strip, x.data + row * x.row_bytes, x.row_bytes, out + row * kPanelWidth);
  });
}

void multiply_codes(const Panel& panel, const Activations& x, std::byte* scratch, float* out) {
  multiply_by_strips(panel, x.rows, out, [&](const auto& strip, float* sums) {
    multiply_unpacked(strip.unpack(scratch), scratch, x, sums);
  });
}

}  // namespace

constinit const MatrixKernels kNeonI8mmKernels{.name = "neon_i8mm", .multiply_codes = multiply_codes};

}  // namespace ingot::cpu

#endif
