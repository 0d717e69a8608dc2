// A product of many rows with a panel of floats, together with its epilogue. Its sums are those of
// `multiply`, in the same order, but it hides the waits for memory behind them.

/// A panel that is in the cache already. Each read prefetches `ahead_bytes` more of the panel after it.
template <FloatType Type>
struct WarmSource {
  const std::byte* data;
  int64_t strip_bytes;
  const std::byte* ahead;  // in that panel's first strip
  int64_t ahead_bytes;

  INGOT_INLINE Strip read(int input, int strip) const {
    __builtin_prefetch(ahead + strip * strip_bytes + input * ahead_bytes, 0, 2);
    return load_strip<Type>(data + strip * strip_bytes + int64_t{input} * kStripBytes<Type>);
  }
};

/// Writes `map(sum + bias, place in out)` over a whole panel's width.
template <class Map>
INGOT_INLINE void write_tile(const Epilogue& tile, const Map& map) {
  constexpr int kVectors = kPanelWidth / kLanes;
  const Epilogue e = tile;
  Floats biases[kVectors];
  // Only minus zero leaves every sum as it is.
  INGOT_UNROLL for (int v = 0; v < kVectors; ++v)
      biases[v] = e.bias != nullptr ? load<Floats>(e.bias + v * kLanes) : -Floats{};
  for (int64_t row = 0; row < e.rows; ++row) {
    INGOT_UNROLL for (int v = 0; v < kVectors; ++v) {
      const int64_t at = row * e.out_stride + v * kLanes;
      store(e.out + at, map(load<Floats>(e.sums + row * kPanelWidth + v * kLanes) + biases[v], at));
    }
  }
}

/// `finish`, with loops that have no branch for the common cases.
void finish_tile(const Epilogue& tile) {
  const Finish how = tile.finish;
  const float* residual = tile.residual;
  const bool is_linear = !how.activates && how.activation != Activation::relu;
  if (tile.width < kPanelWidth || how.soft_cap != 0) return finish(tile);
  if (is_linear && residual == nullptr) return write_tile(tile, [](Floats x, int64_t /*at*/) { return x; });
  const auto add = [&](Floats x, int64_t at) { return (x + load<Floats>(residual + at)) * how.scale; };
  if (is_linear) return write_tile(tile, add);
  if (how.activation == Activation::gelu_erf && residual == nullptr)
    return write_tile(tile, [](Floats x, int64_t /*at*/) { return x * normal_share(x); });
  finish(tile);
}

/// The tiles prefetch the next panel between them, a slice each. A tile that had to fetch a whole panel would
/// outrun the memory.
template <FloatType Type>
void project_floats(const Panel& panel, const Activations& x, const Epilogue& epilogue) {
  const int tiles = larger(x.rows / kFloatTileRows, 1);
  const int64_t ahead_bytes = (kStripBytes<Type> + tiles - 1) / tiles;
  const std::byte* next_panel = panel.data + kPanelStrips * panel.strip_bytes;
  alignas(kLineBytes) float sums[kFloatTileRows * kPanelWidth];
  for_each_tile<kFloatTileRows>(0, x.rows, [&]<int Rows>(int row) {
    Epilogue tile = epilogue;
    tile.sums = sums;
    tile.rows = Rows;
    tile.out += row * tile.out_stride;
    if (tile.residual != nullptr) tile.residual += row * tile.out_stride;
    for (int64_t r = 0; r < Rows; ++r) {
      for (int i = 0; i < kPanelWidth; i += kLineBytes / 4) {
        __builtin_prefetch(tile.out + r * tile.out_stride + i, 1);
        if (tile.residual != nullptr) __builtin_prefetch(tile.residual + r * tile.out_stride + i);
      }
    }
    const FloatMatmul product{.x = reinterpret_cast<const float*>(x.data + row * x.row_bytes),
                              .x_stride = x.row_bytes / 4,
                              .rows = Rows,
                              .first = 0,
                              .end = panel.columns,
                              .out = sums,
                              .out_stride = kPanelWidth,
                              .accumulate = false};
    const std::byte* slice = next_panel + row / kFloatTileRows * ahead_bytes * panel.columns;
    float_rows<Rows>(WarmSource<Type>{panel.data, panel.strip_bytes, slice, ahead_bytes}, product, 0);
    finish_tile(tile);
  });
}

void project(const Panel& panel, const Activations& x, const Epilogue& epilogue) {
  if (panel.format.type == FloatType::bf16) return project_floats<FloatType::bf16>(panel, x, epilogue);
  if (panel.format.type == FloatType::f16) return project_floats<FloatType::f16>(panel, x, epilogue);
  project_floats<FloatType::f32>(panel, x, epilogue);
}
