// Whole strips of codes, with the tiles of quantized_tile.inc.

template <Coding Code>
void multiply_strip(const QuantizedStrip<Code>& strip, const Activations& x, std::byte* scratch, float* out) {
  constexpr int kRows = kQuantizedTileRows<Code.dot_bits()>;
  const auto inputs = [&](int row) { return x.data + row * x.row_bytes; };
  int row = 0;
  if constexpr (Code.bits < 8) {
    if (x.rows >= 2 * kRows) {
      const auto bytes = strip.unpack(scratch);
      for (; row + kRows <= x.rows; row += kRows)
        quantized_tile<Code.unpacked(), kRows>(bytes, inputs(row), x.row_bytes, out + row * kPanelWidth);
    }
  }
  for_each_tile<kRows>(row, x.rows, [&]<int Rows>(int first) {
    quantized_tile<Code, Rows>(strip, inputs(first), x.row_bytes, out + first * kPanelWidth);
  });
}

void multiply_codes(const Panel& panel, const Activations& x, std::byte* scratch, float* out) {
  multiply_by_strips(panel, x.rows, out, [&](const auto& strip, float* sums) { multiply_strip(strip, x, scratch, sums); });
}
