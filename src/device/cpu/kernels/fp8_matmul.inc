// Products with FP8 codes, which are widened to floats.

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
  const Fp8Source source{panel.data + panel.strip_bytes - int64_t{panel.columns} * kStripWidth, panel.strip_bytes};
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
        const Floats scales = load_powers_of_two(from) * 256.0F;
        for (int at = v * kLanes; at < rows * kPanelWidth; at += kPanelWidth) {
          store(out + at,
                multiply_add(load<Floats>(sums + at), scales, g > 0 ? load<Floats>(out + at) : Floats{}));
        }
      }
    }
  }
}
