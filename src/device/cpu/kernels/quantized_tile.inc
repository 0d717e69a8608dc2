// Int8 activations times codes, with the dot products of vectors.

/// The float sums live in `out`, which leaves the registers to the integer ones.
template <Coding Code, int Rows>
[[gnu::noinline]] void quantized_tile(QuantizedStrip<Code> strip, const std::byte* x, int64_t row_bytes, float* out) {
  using Dot = BlockDot<Code.dot_bits()>;
  constexpr int kSpanBytes = Code.span * Code.stored_bits() * kWordRowBytes;
  constexpr int kPartSteps = Code.span * kSteps / Code.parts;
  start_sums<Code, Rows>(strip, x, row_bytes, out);
  const std::byte* x_scales = x + strip.blocks * kBlock;
  const std::byte* starts = x_scales + 4 * strip.blocks * (BlockNumbers::kStarts + Code.parts - 1);
  const std::byte* block = strip.codes;
  for (int b = 0; b < strip.blocks; b += Code.span, block += kSpanBytes, x += Code.span * kBlock, x_scales += 4 * Code.span) {
    if constexpr (!Code.is_unpacked) prefetch_after<kSpanBytes>(block);
    INGOT_UNROLL for (int part = 0; part < Code.parts; ++part, starts += 4) {
      if constexpr (Rows > 2) asm volatile("" ::: "memory");  // Or GCC keeps a second copy of the sums.
      Dot dots[Rows][2];
      if constexpr (Code.has_small_levels()) {
        INGOT_UNROLL for (int r = 0; r < Rows; ++r) {
          INGOT_UNROLL for (Dot& dot : dots[r]) dot.start(Ints{} + load<int32_t>(starts + r * row_bytes));
        }
      }
      INGOT_UNROLL for (int i = 0; i < kPartSteps; ++i) {
        const int step = part * kPartSteps + i;
        const Ints bytes[2] = {step_bytes<Code>(block, step, 0), step_bytes<Code>(block, step, 1)};
        INGOT_UNROLL for (int r = 0; r < Rows; ++r) {
          const int32_t inputs = load<int32_t>(x + r * row_bytes + 4 * step);
          INGOT_UNROLL for (int h = 0; h < 2; ++h) dots[r][h].add(bytes[h], inputs);
        }
      }
      const Strip scales = strip.scales(Code.parts == 2 ? 2 * b + part : b >> strip.group_shift);
      INGOT_UNROLL for (int r = 0; r < Rows; ++r) {
        const Floats x_scale = splat(load<float>(x_scales + r * row_bytes));
        INGOT_UNROLL for (int h = 0; h < 2; ++h) {
          float* sum = out + r * kPanelWidth + h * kLanes;
          store(sum, multiply_add(to_floats(dots[r][h].total()), scales.half[h] * x_scale, load<Floats>(sum)));
        }
      }
    }
  }
}
