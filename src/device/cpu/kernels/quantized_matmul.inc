// Int8 activations times affine codes: `sum(offset * x) + sum over blocks(scale * x's scale * codes . x)`.

constexpr int kSteps = kBlock / 4;
constexpr int kWordRowBytes = kStripWidth * 4;  // one word for each output of a strip

struct QuantizedStrip {
  const std::byte* data;
  int blocks;
  int group_shift;  // a group has 2^group_shift blocks
  FloatType type;

  INGOT_INLINE int groups() const { return blocks >> group_shift; }
  INGOT_INLINE int64_t group_bytes() const { return kStripWidth * (type == FloatType::f32 ? 8 : 4); }
  INGOT_INLINE const std::byte* codes() const { return data + groups() * group_bytes(); }
  INGOT_INLINE Strip scales(int group) const { return widen(2 * group); }
  INGOT_INLINE Strip offsets(int group) const { return widen(2 * group + 1); }

  INGOT_INLINE Strip widen(int64_t index) const {
    if (type == FloatType::f32) return load_strip<FloatType::f32>(data + index * kStripWidth * 4);
    if (type == FloatType::f16) return load_strip<FloatType::f16>(data + index * kStripWidth * 2);
    return load_strip<FloatType::bf16>(data + index * kStripWidth * 2);
  }
};

template <int Bits>
INGOT_INLINE Words code_parts(const std::byte* words, int step) {
  const auto word = load<Words>(words + step * Bits / 8 * kWordRowBytes);
  return word >> (step * Bits % 8) & (0x01010101U * ((1U << Bits) - 1));
}

/// The four codes of a step, a byte each, for one half of a strip.
template <int Bits>
INGOT_INLINE Ints step_codes(const std::byte* block, int step, int half) {
  constexpr int kLow = kLowBits<Bits>;
  block += half * sizeof(Words);
  Words codes = code_parts<kLow>(block, step);
  if constexpr (Bits > kLow) codes |= code_parts<Bits - kLow>(block + kLow * kWordRowBytes, step) << kLow;
  return Ints(codes);
}

template <int Bytes>
INGOT_INLINE void prefetch_after(const std::byte* data) {
  INGOT_UNROLL for (int i = 0; i < Bytes; i += kLineBytes) __builtin_prefetch(data + kPrefetchBytes + i);
}

/// Starts `out` with the offsets' share.
template <int Centre, int Rows>
INGOT_INLINE void add_offsets(const QuantizedStrip& strip, const std::byte* x, int64_t row_bytes,
                              float* out) {
  const std::byte* group_sums = x + strip.blocks * (kBlock + 4 * (1 + strip.group_shift));
  Floats sums[Rows][2] = {};
  for (int g = 0; g < strip.groups(); ++g) {
    prefetch_after<kWordRowBytes>(strip.data + g * strip.group_bytes());
    Strip offsets = strip.offsets(g);
    if constexpr (Centre != 0) {
      const Strip scales = strip.scales(g);
      INGOT_UNROLL for (int h = 0; h < 2; ++h) offsets.half[h] += scales.half[h] * float{Centre};
    }
    INGOT_UNROLL for (int r = 0; r < Rows; ++r) {
      const Floats sum = splat(load<float>(group_sums + r * row_bytes + 4 * g));
      INGOT_UNROLL for (int h = 0; h < 2; ++h) sums[r][h] = multiply_add(offsets.half[h], sum, sums[r][h]);
    }
  }
  INGOT_UNROLL for (int r = 0; r < Rows; ++r) {
    INGOT_UNROLL for (int h = 0; h < 2; ++h) store(out + r * kPanelWidth + h * kLanes, sums[r][h]);
  }
}

/// Codes of up to `Bits` bits lie in the layout of `Stored` bits. The float sums live in `out`, which leaves
/// the registers to the integer ones.
template <int Stored, int Bits, int Rows>
[[gnu::noinline]] void quantized_tile(QuantizedStrip strip, const std::byte* x, int64_t row_bytes,
                                      float* out) {
  constexpr bool kUnpacked = Stored != Bits;
  if constexpr (kUnpacked) strip.type = FloatType::f32;
  add_offsets<BlockDot<Bits>::kCentre, Rows>(strip, x, row_bytes, out);
  const std::byte* x_scales = x + strip.blocks * kBlock;
  const std::byte* block = strip.codes();
  for (int b = 0; b < strip.blocks; ++b, block += Stored * kWordRowBytes, x += kBlock, x_scales += 4) {
    if constexpr (!kUnpacked) prefetch_after<Stored * kWordRowBytes>(block);
    if constexpr (Rows > 2) asm volatile("" ::: "memory");  // Or GCC keeps a second copy of the sums.
    BlockDot<Bits> dots[Rows][2];
    INGOT_UNROLL for (int step = 0; step < kSteps; ++step) {
      const Ints codes[2] = {step_codes<Stored>(block, step, 0), step_codes<Stored>(block, step, 1)};
      INGOT_UNROLL for (int r = 0; r < Rows; ++r) {
        const Ints inputs = Ints{} + load<int32_t>(x + r * row_bytes + 4 * step);
        INGOT_UNROLL for (int h = 0; h < 2; ++h) dots[r][h].add(codes[h], inputs);
      }
    }
    const Strip scales = strip.scales(b >> strip.group_shift);
    INGOT_UNROLL for (int r = 0; r < Rows; ++r) {
      const Floats x_scale = splat(load<float>(x_scales + r * row_bytes));
      INGOT_UNROLL for (int h = 0; h < 2; ++h) {
        float* sum = out + r * kPanelWidth + h * kLanes;
        store(sum, multiply_add(to_floats(dots[r][h].total()), scales.half[h] * x_scale, load<Floats>(sum)));
      }
    }
  }
}

/// Rewrites a strip with a byte for each code and f32 scales.
template <int Bits>
QuantizedStrip unpack(QuantizedStrip strip, std::byte* scratch) {
  std::byte* to = scratch;
  for (int i = 0; i < 2 * strip.groups(); ++i, to += sizeof(Strip)) {
    prefetch_after<kLineBytes>(strip.data + i * strip.group_bytes() / 2);
    const Strip values = strip.widen(i);
    INGOT_UNROLL for (int h = 0; h < 2; ++h) store(to + h * sizeof(Floats), values.half[h]);
  }
  const std::byte* block = strip.codes();
  for (int b = 0; b < strip.blocks; ++b, block += Bits * kWordRowBytes) {
    prefetch_after<Bits * kWordRowBytes>(block);
    INGOT_UNROLL for (int i = 0; i < 2 * kSteps; ++i, to += sizeof(Ints)) {
      store(to, step_codes<Bits>(block, i / 2, i % 2));
    }
  }
  return {scratch, strip.blocks, strip.group_shift, FloatType::f32};
}

template <int Bits>
void multiply_quantized(const Panel& panel, const Activations& x, std::byte* scratch, float* out) {
  constexpr int kRange = Bits == 8 ? 8 : (Bits <= 4 ? 4 : 6);  // unpacked, these need the same code
  constexpr int kRows = kQuantizedTileRows<kRange>;
  for (int s = 0; s < kPanelStrips; ++s, out += kStripWidth) {
    const QuantizedStrip strip{panel.data + s * panel.strip_bytes, panel.columns / kBlock,
                               panel.format.group / 64, panel.format.type};
    int row = 0;
    if (Bits < 8 && x.rows >= 2 * kRows) {
      const QuantizedStrip bytes = unpack<Bits>(strip, scratch);
      for (; row + kRows <= x.rows; row += kRows) {
        quantized_tile<8, kRange, kRows>(bytes, x.data + row * x.row_bytes, x.row_bytes,
                                         out + row * kPanelWidth);
      }
    }
    for_each_tile<kRows>(row, x.rows, [&]<int Rows>(int first) {
      quantized_tile<Bits, Bits, Rows>(strip, x.data + first * x.row_bytes, x.row_bytes,
                                       out + first * kPanelWidth);
    });
  }
}
