// Int8 activations times codes: `sum(offset * x) + sum over groups(scale * x's scale * levels . x)`.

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

/// The float sums live in `out`, which leaves the registers to the integer ones.
template <Coding Code, int Rows>
[[gnu::noinline]] void quantized_tile(QuantizedStrip<Code> strip, const std::byte* x, int64_t row_bytes, float* out) {
  using Dot = BlockDot<Code.dot_bits()>;
  constexpr int kBlockBytes = Code.stored_bits() * kWordRowBytes;
  constexpr int kPartSteps = kSteps / Code.parts;
  start_sums<Code, Rows>(strip, x, row_bytes, out);
  const std::byte* x_scales = x + strip.blocks * kBlock;
  const std::byte* starts = x_scales + 4 * strip.blocks * (BlockNumbers::kStarts + Code.parts - 1);
  const std::byte* block = strip.codes;
  for (int b = 0; b < strip.blocks; ++b, block += kBlockBytes, x += kBlock, x_scales += 4) {
    if constexpr (!Code.is_unpacked) prefetch_after<kBlockBytes>(block);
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
          const Ints inputs = Ints{} + load<int32_t>(x + r * row_bytes + 4 * step);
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

template <Coding Code>
void multiply_quantized(const Panel& panel, const Activations& x, std::byte* scratch, float* out) {
  constexpr int kRows = kQuantizedTileRows<Code.dot_bits()>;
  const int blocks = panel.columns / kBlock;
  for (int s = 0; s < kPanelStrips; ++s) {
    const std::byte* data = panel.data + s * panel.strip_bytes;
    const std::byte* codes = data + panel.strip_bytes - int64_t{blocks} * Code.bits * kWordRowBytes;
    const QuantizedStrip<Code> strip{data, codes, blocks, panel.format.group / 64, panel.format.type};
    const auto inputs = [&](int row) { return x.data + row * x.row_bytes; };
    const auto outputs = [&](int row) { return out + row * kPanelWidth + s * kStripWidth; };
    int row = 0;
    if constexpr (Code.bits < 8) {
      if (x.rows >= 2 * kRows) {
        const auto bytes = strip.unpack(scratch);
        for (; row + kRows <= x.rows; row += kRows)
          quantized_tile<Code.unpacked(), kRows>(bytes, inputs(row), x.row_bytes, outputs(row));
      }
    }
    for_each_tile<kRows>(row, x.rows, [&]<int Rows>(int first) {
      quantized_tile<Code, Rows>(strip, inputs(first), x.row_bytes, outputs(first));
    });
    if (Code.codec != Codec::nvfp4 || !panel.format.has_factors) continue;
    const Strip factors = load_strip<FloatType::f32>(codes - sizeof(Strip));
    for (int i = 0; i < 2 * x.rows; ++i) {
      float* sums = outputs(i / 2) + i % 2 * kLanes;
      store(sums, load<Floats>(sums) * factors.half[i % 2]);
    }
  }
  if constexpr (Code.is_fp4()) {
    constexpr float kFactor = Code.codec == Codec::nvfp4 ? 128 : 0.5F;  // undoes the table's and the scales' factors
    for (int i = 0; i < x.rows * kPanelWidth; i += kLanes) store(out + i, load<Floats>(out + i) * kFactor);
  }
}

/// Runs the one of these that the panel has.
template <Coding... Codes>
void multiply_as_one_of(const Panel& panel, const Activations& x, std::byte* scratch, float* out) {
  const WeightFormat& format = panel.format;
  const int parts = format.group < kBlock ? 2 : 1;
  ((format.codec == Codes.codec && format.bits == Codes.bits && parts == Codes.parts
        ? multiply_quantized<Codes>(panel, x, scratch, out)
        : void()),
   ...);
}

void multiply_codes(const Panel& panel, const Activations& x, std::byte* scratch, float* out) {
  using enum Codec;
  multiply_as_one_of<Coding{affine, 2}, Coding{affine, 3}, Coding{affine, 4}, Coding{affine, 5}, Coding{affine, 6},
                     Coding{affine, 8}, Coding{affine, 2, 2}, Coding{centred, 3, 2}, Coding{centred, 6, 2},
                     Coding{centred, 4}, Coding{centred, 5}, Coding{centred, 8}, Coding{iq4, 4}, Coding{mxfp4, 4},
                     Coding{nvfp4, 4, 2}>(panel, x, scratch, out);
}
