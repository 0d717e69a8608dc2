// Attention among the patches of a picture. The queries lie across the lanes, so the softmax crosses none,
// and a head of any size fills its vectors.

/// `out (+)= x * panel`, where the panel is [inputs][kPanelWidth] floats.
INGOT_INLINE void times_panel(const float* x, int64_t x_stride, int rows, const float* panel, int inputs,
                              bool accumulate, float* out) {
  const auto* data = reinterpret_cast<const std::byte*>(panel);
  float_matmul(FloatSource<FloatType::f32>{data, 4 * kPanelWidth, sizeof(Strip), 0},
                {x, x_stride, rows, 0, inputs, out, kPanelWidth, accumulate});
}

void attend_patches(const PatchQueries& tile) {
  constexpr int kVectors = kPanelWidth / kLanes;
  const int64_t size = tile.head_size;
  alignas(kLineBytes) Floats scores[kPatchSpan][kVectors];
  Floats largest[kVectors];
  Floats totals[kVectors] = {};
  for (Floats& each : largest) each = splat(-__FLT_MAX__);
  const auto rescale = [&](const Floats(&factors)[kVectors]) {
    for (float* at = tile.out; at < tile.out + size * kPanelWidth; at += kPanelWidth) {
      INGOT_UNROLL for (int v = 0; v < kVectors; ++v)
          store(at + v * kLanes, load<Floats>(at + v * kLanes) * factors[v]);
    }
  };
  auto* weights = reinterpret_cast<float*>(scores);
  for (int first = 0; first < tile.patches; first += kPatchSpan) {
    const int keys = smaller(kPatchSpan, tile.patches - first);
    times_panel(tile.keys + first * size, size, keys, tile.queries, tile.head_size, false, weights);
    Floats shares[kVectors];  // of the spans before
    INGOT_UNROLL for (int v = 0; v < kVectors; ++v) shares[v] = largest[v];
    for (int k = 0; k < keys; ++k) {
      INGOT_UNROLL for (int v = 0; v < kVectors; ++v) largest[v] = larger(scores[k][v], largest[v]);
    }
    for (int v = 0; v < kVectors; ++v) {
      shares[v] = exponential(shares[v] - largest[v]);
      Floats total = totals[v] * shares[v];
      for (int k = 0; k < keys; ++k) total += scores[k][v] = exponential(scores[k][v] - largest[v]);
      totals[v] = total;
    }
    if (first > 0) rescale(shares);
    times_panel(tile.values + first * size, kPatchSpan, tile.head_size, weights, keys, first > 0, tile.out);
  }
  for (Floats& total : totals) total = 1.0F / total;
  rescale(totals);
}
