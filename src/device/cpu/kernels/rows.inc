// Kernels that pass once over a row.

void normalize(const float* x, const float* weight, float epsilon, int count, float* out) {
  Floats squares{};
  for (int i = 0; i < count; i += kLanes) {
    const Floats values = load_first(x + i, count - i);
    squares += values * values;
  }
  const float factor = 1 / __builtin_sqrtf(lane_sum(squares)[0] / static_cast<float>(count) + epsilon);
  for (int i = 0; i < count; ++i) out[i] = x[i] * factor * weight[i];
}

void quantize(const float* x, int count, std::byte* out) {
  constexpr int kVectors = kBlock / kLanes;
  const int blocks = count / kBlock;
  auto* scales = reinterpret_cast<float*>(out + count);
  float* sums = scales + blocks;
  for (int b = 0; b < blocks; ++b, x += kBlock, out += kBlock) {
    Ints magnitudes{};  // As integers, NaN is the largest, so it reaches the scale and the result.
    for (int v = 0; v < kVectors; ++v)
      magnitudes = larger(magnitudes, load<Ints>(x + v * kLanes) & 0x7fffffff);
    const float largest = Floats(lane_max(magnitudes))[0];
    const Floats factor = splat(127 / larger(1e-30F, largest));
    Words total{};
    for (int v = 0; v < kVectors; ++v) {
      const Floats shifted = multiply_add(load<Floats>(x + v * kLanes), factor, splat(kRounder));
      const Words rounded = Words(shifted) - Words(splat(kRounder));
      store_int8(out + v * kLanes, Ints(rounded));
      total += rounded;
    }
    scales[b] = largest * (1.0F / 127);
    sums[b] = scales[b] * static_cast<float>(Ints(lane_sum(total))[0]);
  }
  for (int groups = blocks / 2; groups >= larger(blocks / 4, 1); groups /= 2, sums += blocks) {
    for (int g = 0; g < groups; ++g) sums[blocks + g] = sums[2 * g] + sums[2 * g + 1];
  }
}

void narrow(const float* x, int count, uint16_t* out) {
  constexpr float kLargest = 65504;
  for (int i = 0; i < count; i += kLanes) {
    store_f16(out + i, smaller(splat(kLargest), larger(splat(-kLargest), load<Floats>(x + i))));
  }
}

INGOT_INLINE Floats silu(Floats x) {
  return x / (1.0F + exponential(smaller(splat(88), -x)));
}

void finish(const Epilogue& epilogue) {
  const Epilogue e = epilogue;
  for (int64_t row = 0; row < e.rows; ++row) {
    for (int i = 0; i < e.width; i += kLanes) {
      auto result = load<Floats>(e.sums + row * kPanelWidth + i);
      if (e.bias != nullptr) result += load<Floats>(e.bias + i);
      if (e.gate != nullptr) {
        auto gate = load<Floats>(e.gate + row * kPanelWidth + i);
        if (e.gate_bias != nullptr) gate += load<Floats>(e.gate_bias + i);
        result *= silu(gate);
      }
      const int64_t at = row * e.out_stride + i;
      if (e.residual != nullptr) result += load_first(e.residual + at, e.width - i);
      store_first(e.out + at, result, e.width - i);
    }
  }
}

uint32_t checksum(const std::byte* data, int64_t bytes) {
  Words sum{};
  for (const std::byte* end = data + bytes; data < end; data += kLineBytes) {
    __builtin_prefetch(data + kPrefetchBytes);
    for (int i = 0; i < kLineBytes; i += sizeof(Words)) sum += load<Words>(data + i);
  }
  return lane_sum(sum)[0];
}
