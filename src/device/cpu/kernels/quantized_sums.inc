// Int8 activations times codes: `sum(offset * x) + sum over groups(scale * x's scale * levels . x)`.
// This is what comes before and after the dot products, which vectors or a matrix unit take.

/// Starts `out` with the offsets' share, and with what the integer sums will lack of a level.
template <Coding Code, int Rows>
INGOT_INLINE void start_sums(const QuantizedStrip<Code>& strip, const std::byte* x, int64_t row_bytes, float* out) {
  constexpr int kLack = BlockDot<Code.dot_bits()>::kCentre - (Code.dot_bits() == 8 && !Code.has_offsets() ? 128 : 0);
  Floats sums[Rows][2] = {};
  if constexpr (Code.has_offsets() || kLack != 0) {
    const int place = BlockNumbers::kSums + (Code.parts == 2 ? 0 : 2 + strip.group_shift);
    const std::byte* group_sums = x + strip.blocks * (kBlock + 4 * place);
    const int group_bytes = strip.kRunsPerGroup * kStripWidth * (strip.type == FloatType::f32 ? 4 : 2);
    for (int g = 0; g < strip.groups(); ++g) {
      if constexpr (!Code.is_unpacked) prefetch_after<kWordRowBytes>(strip.runs + g * group_bytes);
      Strip offsets{};
      if constexpr (Code.has_offsets()) offsets = strip.offsets(g);
      if constexpr (kLack != 0) {
        const Strip scales = strip.scales(g);
        INGOT_UNROLL for (int h = 0; h < 2; ++h) offsets.half[h] += scales.half[h] * float{kLack};
      }
      INGOT_UNROLL for (int r = 0; r < Rows; ++r) {
        const Floats sum = splat(load<float>(group_sums + r * row_bytes + 4 * g));
        INGOT_UNROLL for (int h = 0; h < 2; ++h) sums[r][h] = multiply_add(offsets.half[h], sum, sums[r][h]);
      }
    }
  } else if constexpr (!Code.is_unpacked) {
    strip.prefetch_runs();
  }
  INGOT_UNROLL for (int r = 0; r < Rows; ++r) {
    INGOT_UNROLL for (int h = 0; h < 2; ++h) store(out + r * kPanelWidth + h * kLanes, sums[r][h]);
  }
}

template <Coding Code, class Multiply>
void multiply_strips_of(const Panel& panel, int rows, float* out, const Multiply& multiply) {
  const int blocks = panel.columns / kBlock;
  for (int s = 0; s < kPanelStrips; ++s) {
    const std::byte* data = panel.data + s * panel.strip_bytes;
    const std::byte* codes = data + panel.strip_bytes - int64_t{blocks} * Code.bits * kWordRowBytes;
    multiply(QuantizedStrip<Code>{data, codes, blocks, panel.format.group / 64, panel.format.type}, out + s * kStripWidth);
    if (Code.codec != Codec::nvfp4 || !panel.format.has_factors) continue;
    const Strip factors = load_strip<FloatType::f32>(codes - sizeof(Strip));
    for (int i = 0; i < 2 * rows; ++i) {
      float* sums = out + i / 2 * kPanelWidth + s * kStripWidth + i % 2 * kLanes;
      store(sums, load<Floats>(sums) * factors.half[i % 2]);
    }
  }
  if constexpr (Code.is_fp4()) {
    constexpr float kFactor = Code.codec == Codec::nvfp4 ? 128 : 0.5F;  // undoes the table's and the scales' factors
    for (int i = 0; i < rows * kPanelWidth; i += kLanes) store(out + i, load<Floats>(out + i) * kFactor);
  }
}

/// Runs the one of these that the panel has.
template <Coding... Codes, class Multiply>
void multiply_as_one_of(const Panel& panel, int rows, float* out, const Multiply& multiply) {
  const WeightFormat& format = panel.format;
  const int parts = format.group < kBlock ? 2 : 1;
  ((format.codec == Codes.codec && format.bits == Codes.bits && parts == Codes.parts
        ? multiply_strips_of<Codes>(panel, rows, out, multiply)
        : void()),
   ...);
}

/// Has `multiply(strip, sums)` write each strip's columns of `out`, and applies the factors that a format has
/// beyond its scales.
template <class Multiply>
void multiply_by_strips(const Panel& panel, int rows, float* out, const Multiply& multiply) {
  using enum Codec;
  multiply_as_one_of<Coding{affine, 2}, Coding{affine, 3}, Coding{affine, 4}, Coding{affine, 5}, Coding{affine, 6},
                     Coding{affine, 8}, Coding{affine, 2, 2}, Coding{centred, 3, 2}, Coding{centred, 6, 2},
                     Coding{centred, 4}, Coding{centred, 5}, Coding{centred, 8}, Coding{iq4, 4}, Coding{mxfp4, 4},
                     Coding{nvfp4, 4, 2}>(panel, rows, out, multiply);
}
