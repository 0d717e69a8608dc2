// Float activations times a panel that is widened as it is read: weights, keys or values.

/// A source gives the strips of a panel for each input.
template <FloatType Type>
struct FloatSource {
  const std::byte* data;
  int64_t input_bytes;
  int64_t strip_bytes;
  int64_t prefetch_bytes;

  INGOT_INLINE Strip read(int input, int strip) const {
    const std::byte* from = data + input * input_bytes + strip * strip_bytes;
    __builtin_prefetch(from + prefetch_bytes);
    return load_strip<Type>(from);
  }
};

/// `out (+)= x[:, first:end] * source[first:end]`, where first < end.
struct FloatMatmul {
  const float* x;
  int64_t x_stride;
  int rows;
  int first;
  int end;
  float* out;
  int64_t out_stride;
  bool accumulate;
};

template <int Rows, int Strips, class Source>
[[gnu::noinline]] void float_tile(const Source& source, const FloatMatmul& product, int row, int strip) {
  const float* x = product.x + row * product.x_stride;
  float* out = product.out + row * product.out_stride + strip * kStripWidth;
  Floats sums[Rows][2 * Strips] = {};
  if (const float* from = out; product.accumulate) {
    INGOT_UNROLL for (int r = 0; r < Rows; ++r, from += product.out_stride) {
      INGOT_UNROLL for (int v = 0; v < 2 * Strips; ++v) sums[r][v] = load<Floats>(from + v * kLanes);
    }
  }
  const int end = product.end;
  if (product.first >= end) __builtin_unreachable();
#pragma GCC unroll 2  // 4% faster where two threads share a core
  for (int k = product.first; k < end; ++k) {
    Strip weights[Strips];
    INGOT_UNROLL for (int s = 0; s < Strips; ++s) weights[s] = source.read(k, strip + s);
    INGOT_UNROLL for (int r = 0; r < Rows; ++r) {
      const Floats input = splat(x[r * product.x_stride + k]);
      INGOT_UNROLL for (int v = 0; v < 2 * Strips; ++v) {
        sums[r][v] = multiply_add(weights[v / 2].half[v % 2], input, sums[r][v]);
      }
    }
  }
  asm("" : "+r"(out));  // Keeps GCC from working out every address ahead of the loop, and spilling them.
  const int64_t out_stride = product.out_stride;
  INGOT_UNROLL for (int r = 0; r < Rows; ++r, out += out_stride) {
    INGOT_UNROLL for (int v = 0; v < 2 * Strips; ++v) store(out + v * kLanes, sums[r][v]);
  }
}

template <int Rows, class Source>
INGOT_INLINE void float_rows(const Source& source, const FloatMatmul& product, int row) {
  // Few rows take the whole panel at once, or there would be too few sums to hide the latency of each.
  constexpr int kStrips = Rows <= 2 ? kPanelStrips : kFloatTileStrips;
  for (int strip = 0; strip < kPanelStrips; strip += kStrips)
    float_tile<Rows, kStrips>(source, product, row, strip);
}

template <class Source>
void float_matmul(const Source& source, const FloatMatmul& product) {
  for_each_tile<kFloatTileRows>(0, product.rows,
                                [&]<int Rows>(int row) { float_rows<Rows>(source, product, row); });
}

/// With several tiles of rows, it pays to widen a costly source once for all of them.
template <class Source>
void widening_matmul(const Source& source, FloatMatmul product) {
  if (product.rows < 2 * kFloatTileRows) return float_matmul(source, product);
  constexpr int kInputs = 64;
  constexpr FloatType kF32 = FloatType::f32;
  Strip widened[kInputs][kPanelStrips];
  const FloatSource<kF32> floats{reinterpret_cast<std::byte*>(widened), 4 * kPanelWidth, sizeof(Strip), 0};
  const float* x = product.x;
  for (int first = product.first, end = product.end; first < end; first += kInputs) {
    product.x = x + first;
    product.first = 0;
    product.end = smaller(kInputs, end - first);
    for (int k = 0; k < product.end; ++k) {
      INGOT_UNROLL for (int s = 0; s < kPanelStrips; ++s) {
        const Strip strip = source.read(first + k, s);
        INGOT_UNROLL for (int h = 0; h < 2; ++h) widened[k][s].half[h] = strip.half[h];
      }
    }
    float_matmul(floats, product);
    product.accumulate = true;
  }
}

template <FloatType Type>
void multiply_floats(const Panel& panel, const Activations& x, float* out) {
  float_matmul(FloatSource<Type>{panel.data, kStripBytes<Type>, panel.strip_bytes, kPrefetchBytes},
                {.x = reinterpret_cast<const float*>(x.data),
                 .x_stride = x.row_bytes / 4,
                 .rows = x.rows,
                 .first = 0,
                 .end = panel.columns,
                 .out = out,
                 .out_stride = kPanelWidth,
                 .accumulate = false});
}

template <FloatType Type>
void add_float_product(const Panel& panel, const Activations& x, const int* places, float* sums) {
  const FloatSource<Type> source{panel.data, kStripBytes<Type>, panel.strip_bytes, kPrefetchBytes};
  alignas(kLineBytes) float tile[kFloatTileRows * kPanelWidth];
  for_each_tile<kFloatTileRows>(0, x.rows, [&]<int Rows>(int row) {
    const FloatMatmul product{.x = reinterpret_cast<const float*>(x.data + row * x.row_bytes),
                              .x_stride = x.row_bytes / 4,
                              .rows = Rows,
                              .first = 0,
                              .end = panel.columns,
                              .out = tile,
                              .out_stride = kPanelWidth,
                              .accumulate = false};
    float_rows<Rows>(source, product, 0);
    for (int64_t r = 0; r < Rows; ++r) {
      float* sum = sums + int64_t{places[row + r]} * kPanelWidth;
      INGOT_UNROLL for (int i = 0; i < kPanelWidth; i += kLanes)
          store(sum + i, load<Floats>(sum + i) + load<Floats>(tile + r * kPanelWidth + i));
    }
  });
}

void add_product(const Panel& panel, const Activations& x, const int* places, float* sums) {
  if (panel.format.type == FloatType::bf16) return add_float_product<FloatType::bf16>(panel, x, places, sums);
  if (panel.format.type == FloatType::f16) return add_float_product<FloatType::f16>(panel, x, places, sums);
  add_float_product<FloatType::f32>(panel, x, places, sums);
}
