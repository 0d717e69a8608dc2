// f32 activations times bf16 weights, on tiles. An activation is the sum of two bf16 values, to 17 bits. With
// the first alone, a product would take half the time, and be 0.2% off.

constexpr int kSplitBlockBytes = 2 * kBlock * sizeof(uint16_t);
constexpr int kPairBlockBytes = kBlock / 2 * kWordRowBytes;
/// The blocks that all rows and panels go through before the next, so that both stay in the second-level cache.
constexpr int kSliceBlocks = 16;

INGOT_INLINE Floats round_to_bf16(Floats x) {
  const auto bits = Words(x);
  const Words rounded = (bits & 0x7fffffff) > Words(splat(kInfinity)) ? bits | 0x00400000 : bits + 0x8000;
  return Floats(rounded & 0xffff0000);
}

INGOT_INLINE void store_bf16(std::byte* to, Floats x) {
  using Halves = uint16_t __attribute__((vector_size(sizeof(Floats) / 2)));
  store(to, __builtin_convertvector(Words(x) >> 16, Halves));
}

void split(const float* x, int count, std::byte* out) {
  for (int i = 0; i < count; i += kLanes) {
    const auto values = load<Floats>(x + i);
    const Floats rounded = round_to_bf16(values);
    std::byte* to = out + i / kBlock * kSplitBlockBytes + i % kBlock * sizeof(uint16_t);
    store_bf16(to, rounded);
    store_bf16(to + kSplitBlockBytes / 2, round_to_bf16(values - rounded));
  }
}

/// Some blocks of one panel, for one or two tiles of rows.
struct PairSlice {
  const std::byte* weights;
  const std::byte* x;
  int64_t row_bytes;
  int blocks;
  bool continues;          // `out` has the sums of earlier blocks
  const std::byte* ahead;  // weights to prefetch
  int ahead_lines;         // with each block
  float* out;
};

template <int Set>
INGOT_INLINE void start_sum_tiles(const PairSlice& slice) {
  const float* sums = slice.out + Set * kTileRows * kPanelWidth;
  slice.continues ? load_tile<2 * Set>(sums, kSumRowBytes) : zero_tile<2 * Set>();
  slice.continues ? load_tile<2 * Set + 1>(sums + kLanes, kSumRowBytes) : zero_tile<2 * Set + 1>();
}

template <int Set>
INGOT_INLINE void add_pair_products(const std::byte* x, int64_t row_bytes) {
  load_tile<kInputTile + Set>(x + Set * kTileRows * row_bytes, row_bytes);
  add_bf16_products<2 * Set, kInputTile + Set, kWeightTile>();
  add_bf16_products<2 * Set + 1, kInputTile + Set, kWeightTile + 1>();
}

template <int... Set>
void multiply_slice(PairSlice slice) {
  (start_sum_tiles<Set>(slice), ...);
  for (int b = 0; b < slice.blocks; ++b, slice.weights += kPairBlockBytes, slice.x += kSplitBlockBytes) {
    load_weight_tiles(slice.weights);
    (add_pair_products<Set>(slice.x, slice.row_bytes), ...);
    for (int i = 0; i < slice.ahead_lines; ++i, slice.ahead += kLineBytes) __builtin_prefetch(slice.ahead, 0, 2);
    (add_pair_products<Set>(slice.x + kSplitBlockBytes / 2, slice.row_bytes), ...);
  }
  (store_sum_tiles<Set>(slice.out + Set * kTileRows * kPanelWidth), ...);
}

/// The rounds of rows prefetch a panel's next slice between them.
void multiply_pairs(const Panel* panels, int count, const Activations& x, float* out) {
  constexpr int kRoundRows = 2 * kTileRows;
  const int blocks = panels[0].columns / kBlock;
  const int rounds = ceil_to(x.rows, kRoundRows) / kRoundRows;
  const int ahead_lines = ceil_to(kPairBlockBytes / kLineBytes, rounds) / rounds;
  int shaped_rows = 0;
  for (int first = 0; first < blocks; first += kSliceBlocks) {
    const int slice_blocks = smaller(kSliceBlocks, blocks - first);
    for (int row = 0; row < x.rows; row += kRoundRows) {
      const int rows = smaller(kRoundRows, x.rows - row);
      if (rows != shaped_rows) shape_tiles({smaller(rows, kTileRows), larger(rows - kTileRows, 0)}, kSplitBlockBytes / 2);
      shaped_rows = rows;
      const int ahead_bytes =
          rounds == 1 ? kFarPrefetchBytes : slice_blocks * (kPairBlockBytes + row / kRoundRows * ahead_lines * kLineBytes);
      for (int64_t p = 0; p < count; ++p) {
        const std::byte* weights = panels[p].data + int64_t{first} * kPairBlockBytes;
        const PairSlice slice{.weights = weights,
                              .x = x.data + row * x.row_bytes + first * kSplitBlockBytes,
                              .row_bytes = x.row_bytes,
                              .blocks = slice_blocks,
                              .continues = first > 0,
                              .ahead = weights + ahead_bytes,
                              .ahead_lines = ahead_lines,
                              .out = out + (p * x.rows + row) * kPanelWidth};
        rows > kTileRows ? multiply_slice<0, 1>(slice) : multiply_slice<0>(slice);
      }
    }
  }
  release_tiles();
}
