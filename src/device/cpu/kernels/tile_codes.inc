// Int8 activations times codes, on tiles. Each part of a block has scales of its own, so its integer sums go
// through memory to the vector units, which work a few parts behind.

/// The float sums of so many rows stay in registers.
constexpr int kCodeTileRows = 12;
/// Room for the integer sums of the parts that are on their way.
constexpr int kRingParts = 8;
/// By how many parts the vectors follow the tiles. From 2 to 4 measure alike, and 6 is slower.
constexpr int kLagParts = 3;

template <Coding Code>
[[gnu::noinline]] void code_tile(QuantizedStrip<Code> strip, const std::byte* x, int64_t row_bytes, float* out) {
  constexpr int kPartBytes = Code.span * kBlock / Code.parts;
  start_sums<Code, kCodeTileRows>(strip, x, row_bytes, out);
  Floats sums[kCodeTileRows][2];
  INGOT_UNROLL for (int r = 0; r < kCodeTileRows; ++r) {
    INGOT_UNROLL for (int h = 0; h < 2; ++h) sums[r][h] = load<Floats>(out + r * kPanelWidth + h * kLanes);
  }
  const int parts = strip.blocks * kBlock / kPartBytes;
  const std::byte* x_scales = x + strip.blocks * kBlock;
  const std::byte* starts = x_scales + 4 * strip.blocks * (BlockNumbers::kStarts + Code.parts - 1);
  Ints ring[kRingParts][kCodeTileRows][2];

  // The two sets of tiles take turns: one multiplies this part, while the other stores the last.
  const auto multiply = [&]<int Set>(int part) {
    if (part < parts) {
      zero_tile<2 * Set>();
      zero_tile<2 * Set + 1>();
      load_tile<kInputTile + Set>(x + part * kPartBytes, row_bytes);
      load_weight_tiles(strip.codes + part * (kPartBytes / 4 * kWordRowBytes));
      add_byte_products<2 * Set, kInputTile + Set, kWeightTile>();
      add_byte_products<2 * Set + 1, kInputTile + Set, kWeightTile + 1>();
    }
    if (part > 0 && part <= parts) store_sum_tiles<1 - Set>(ring[(part - 1) % kRingParts]);
  };
  for (int part = -kLagParts; part < parts; ++part) {
    const int ahead = part + kLagParts;
    ahead % 2 == 0 ? multiply.template operator()<0>(ahead) : multiply.template operator()<1>(ahead);
    if (part < 0) continue;
    const int block = part * Code.span / Code.parts;
    const Strip scales = strip.scales(Code.parts == 2 ? part : block >> strip.group_shift);
    const auto& dots = ring[part % kRingParts];
    const std::byte* x_scale = x_scales + 4 * block;
    const std::byte* start = starts + 4 * part;
    INGOT_UNROLL for (int r = 0; r < kCodeTileRows; ++r, x_scale += row_bytes, start += row_bytes) {
      INGOT_UNROLL for (int h = 0; h < 2; ++h) {
        Ints dot = dots[r][h];
        if constexpr (Code.has_small_levels()) dot += load<int32_t>(start);
        sums[r][h] = multiply_add(to_floats(dot), scales.half[h] * load<float>(x_scale), sums[r][h]);
      }
    }
  }
  INGOT_UNROLL for (int r = 0; r < kCodeTileRows; ++r) {
    INGOT_UNROLL for (int h = 0; h < 2; ++h) store(out + r * kPanelWidth + h * kLanes, sums[r][h]);
  }
}

template <Coding Code>
void multiply_unpacked(QuantizedStrip<Code> strip, const Activations& x, float* out) {
  shape_tiles({kCodeTileRows, kCodeTileRows}, Code.span * kBlock / Code.parts);
  for_each_whole_tile<kCodeTileRows>(x.rows, [&](int row) {
    code_tile(strip, x.data + row * x.row_bytes, x.row_bytes, out + row * kPanelWidth);
  });
  release_tiles();
}

void multiply_codes(const Panel& panel, const Activations& x, std::byte* scratch, float* out) {
  multiply_by_strips(panel, x.rows, out,
                     [&](const auto& strip, float* sums) { multiply_unpacked(strip.unpack(scratch), x, sums); });
}

/// Half as many sums go through memory, which makes it half again as fast.
void multiply_wide(const Panel& panel, const Activations& x, std::byte* scratch, float* out) {
  const auto multiply = [&]<Coding Code>(const QuantizedStrip<Code>& strip, float* sums) {
    if (x.rows >= kCodeTileRows) return multiply_unpacked(strip.unpack(scratch), x, sums);
    for_each_tile<kQuantizedTileRows<Code.bits>>(0, x.rows, [&]<int Rows>(int row) {
      quantized_tile<Code, Rows>(strip, x.data + row * x.row_bytes, x.row_bytes, sums + row * kPanelWidth);
    });
  };
  multiply_strips_of<Coding{.codec = Codec::affine, .bits = 4, .span = 2}>(panel, x.rows, out, multiply);
}
