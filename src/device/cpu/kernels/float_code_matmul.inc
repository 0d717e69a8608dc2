// Products with FP4 and FP8 codes, whose scales are bytes.

template <Codec Kind>
constexpr int kGroupsPerBlock = Kind == Codec::nvfp4 ? 2 : 1;

/// The bytes of a strip's scales, which its codes follow.
template <Codec Kind>
INGOT_INLINE int64_t scale_bytes(const Panel& panel) {
  return int64_t{ceil_to(panel.columns / kBlock * kGroupsPerBlock<Kind>, kScaleRun)} * kStripWidth;
}

/// Those of nvfp4 come divided by 256. 2^-127 is read as 0.
template <Codec Kind>
INGOT_INLINE Floats load_scales(const std::byte* from) {
  if constexpr (Kind == Codec::nvfp4) return load_fp8(from);
  return Floats(Words(load_int8(from)) << 23 & 0x7f800000);
}

/// Twice the value of each code, plus kFp4Centre.
INGOT_INLINE Ints fp4_table() {
  constexpr int32_t kEntries[] = {0x0f0e0d0c, 0x18141210, 0x090a0b0c, 0x00040608};
  Ints table{};
  INGOT_UNROLL for (int i = 0; i < kLanes; ++i) table[i] = kEntries[i % 4];
  return table;
}

struct Fp4Strip {
  const std::byte* scales;
  const std::byte* codes;
  int blocks;
};

/// `Stored` is 4 for codes, and 8 for bytes that have been looked up. As in `quantized_tile`, the float sums
/// live in `out`.
template <Codec Kind, int Stored, int Rows>
[[gnu::noinline]] void fp4_tile(Fp4Strip strip, const std::byte* x, int64_t row_bytes, float* out) {
  constexpr int kGroups = kGroupsPerBlock<Kind>;
  constexpr int kGroupSteps = kSteps / kGroups;
  constexpr int kGroupBytes = Stored * kWordRowBytes / kGroups;
  const std::byte* x_scales = x + strip.blocks * kBlock;
  const std::byte* starts = x_scales + 4 * strip.blocks * (3 + kGroups);
  const Ints table = fp4_table();
  const auto sum_of = [&](int r, int h) { return out + r * kPanelWidth + h * kLanes; };
  INGOT_UNROLL for (int i = 0; i < 2 * Rows; ++i) store(sum_of(i / 2, i % 2), Floats{});
  const std::byte* codes = strip.codes;
  for (size_t g = 0; g < size_t{kGroups} * strip.blocks; ++g, codes += kGroupBytes, x += 4 * kGroupSteps) {
    if constexpr (Stored == 4) prefetch_after<kGroupBytes>(codes);
    if constexpr (Rows > 2) asm volatile("" ::: "memory");
    BlockDot<4> dots[Rows][2];
    INGOT_UNROLL for (int r = 0; r < Rows; ++r) {
      INGOT_UNROLL for (BlockDot<4>& dot : dots[r])
          dot.start(Ints{} + load<int32_t>(starts + r * row_bytes + 4 * g));
    }
    INGOT_UNROLL for (int step = 0; step < kGroupSteps; ++step) {
      Ints bytes[2];
      INGOT_UNROLL for (int h = 0; h < 2; ++h) {
        bytes[h] = step_codes<Stored>(codes, step, h);
        if constexpr (Stored == 4) bytes[h] = look_up(table, bytes[h]);
      }
      INGOT_UNROLL for (int r = 0; r < Rows; ++r) {
        const Ints inputs = Ints{} + load<int32_t>(x + r * row_bytes + 4 * step);
        INGOT_UNROLL for (int h = 0; h < 2; ++h) dots[r][h].add(bytes[h], inputs);
      }
    }
    const Strip scales{load_scales<Kind>(strip.scales + g * kStripWidth),
                       load_scales<Kind>(strip.scales + g * kStripWidth + kLanes)};
    INGOT_UNROLL for (int r = 0; r < Rows; ++r) {
      const Floats x_scale = splat(load<float>(x_scales + r * row_bytes + g / kGroups * 4));
      INGOT_UNROLL for (int h = 0; h < 2; ++h) {
        float* sum = sum_of(r, h);
        store(sum, multiply_add(to_floats(dots[r][h].total()), scales.half[h] * x_scale, load<Floats>(sum)));
      }
    }
  }
  constexpr float kFactor = Kind == Codec::nvfp4 ? 128 : 0.5F;  // undoes the table's and the scales' factors
  INGOT_UNROLL for (int i = 0; i < 2 * Rows; ++i) {
    store(sum_of(i / 2, i % 2), load<Floats>(sum_of(i / 2, i % 2)) * kFactor);
  }
}

/// Rewrites the codes of a strip as the bytes that they stand for.
Fp4Strip look_up_strip(Fp4Strip strip, std::byte* scratch) {
  const Ints table = fp4_table();
  const std::byte* block = strip.codes;
  std::byte* to = scratch;
  for (int b = 0; b < strip.blocks; ++b, block += 4 * kWordRowBytes) {
    prefetch_after<4 * kWordRowBytes>(block);
    INGOT_UNROLL for (int i = 0; i < 2 * kSteps; ++i, to += sizeof(Ints)) {
      store(to, look_up(table, step_codes<4>(block, i / 2, i % 2)));
    }
  }
  return {strip.scales, scratch, strip.blocks};
}

template <Codec Kind>
void multiply_fp4(const Panel& panel, const Activations& x, std::byte* scratch, float* out) {
  constexpr int kRows = kQuantizedTileRows<4>;
  for (int s = 0; s < kPanelStrips; ++s, out += kStripWidth) {
    const std::byte* scales = panel.data + s * panel.strip_bytes;
    const Fp4Strip strip{scales, scales + scale_bytes<Kind>(panel), panel.columns / kBlock};
    for (const std::byte* line = scales; line < strip.codes; line += kLineBytes)
      prefetch_after<kLineBytes>(line);
    int row = 0;
    if (x.rows >= 2 * kRows) {
      const Fp4Strip bytes = look_up_strip(strip, scratch);
      for (; row + kRows <= x.rows; row += kRows) {
        fp4_tile<Kind, 8, kRows>(bytes, x.data + row * x.row_bytes, x.row_bytes, out + row * kPanelWidth);
      }
    }
    for_each_tile<kRows>(row, x.rows, [&]<int Rows>(int first) {
      fp4_tile<Kind, 4, Rows>(strip, x.data + first * x.row_bytes, x.row_bytes, out + first * kPanelWidth);
    });
  }
}

struct Fp8Source {
  const std::byte* codes;
  int64_t strip_bytes;

  INGOT_INLINE Strip read(int input, int strip) const {
    const std::byte* from = codes + input * kStripWidth + strip * strip_bytes;
    __builtin_prefetch(from + kPrefetchBytes);
    return {load_fp8(from), load_fp8(from + kLanes)};
  }
};

/// A float product for each group, whose result is then scaled.
void multiply_fp8(const Panel& panel, const Activations& x, float* out) {
  constexpr int kRows = 12 * kFloatTileRows;
  alignas(kLineBytes) float sums[kRows * kPanelWidth];
  const Fp8Source source{panel.data + scale_bytes<Codec::mxfp8>(panel), panel.strip_bytes};
  for (int row = 0; row < x.rows; row += kRows, out += kRows * kPanelWidth) {
    const int rows = smaller(kRows, x.rows - row);
    for (int g = 0; g < panel.columns / kBlock; ++g) {
      widening_matmul(source, {.x = reinterpret_cast<const float*>(x.data + row * x.row_bytes),
                                .x_stride = x.row_bytes / 4,
                                .rows = rows,
                                .first = g * kBlock,
                                .end = (g + 1) * kBlock,
                                .out = sums,
                                .out_stride = kPanelWidth,
                                .accumulate = false});
      INGOT_UNROLL for (int v = 0; v < 2 * kPanelStrips; ++v) {
        const std::byte* from = panel.data + v / 2 * panel.strip_bytes + g * kStripWidth + v % 2 * kLanes;
        const Floats scales = load_scales<Codec::mxfp8>(from) * 256.0F;
        for (int at = v * kLanes; at < rows * kPanelWidth; at += kPanelWidth) {
          store(out + at,
                multiply_add(load<Floats>(sums + at), scales, g > 0 ? load<Floats>(out + at) : Floats{}));
        }
      }
    }
  }
}
