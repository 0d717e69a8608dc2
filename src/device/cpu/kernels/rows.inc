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

/// Of `term(x[i])`. Four sums at once hide the latency of each.
template <class Term>
INGOT_INLINE float mean_of(const float* x, int count, const Term& term) {
  Floats sums[4] = {};
  int i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    INGOT_UNROLL for (int v = 0; v < 4; ++v) sums[v] += term(load<Floats>(x + i + v * kLanes));
  }
  float sum = lane_sum(sums[0] + sums[1] + (sums[2] + sums[3]))[0];
  for (; i < count; ++i) sum += term(x[i]);
  return sum / static_cast<float>(count);
}

void standardize(const float* x, const float* weight, const float* bias, float epsilon, int count,
                 float* out) {
  const float mean = mean_of(x, count, [](auto value) { return value; });
  const float variance = mean_of(x, count, [&](auto value) { return (value - mean) * (value - mean); });
  const float factor = 1 / __builtin_sqrtf(variance + epsilon);
  for (int i = 0; i < count; ++i) out[i] = (x[i] - mean) * factor * weight[i] + bias[i];
}

void combine(const float* a, const float* b, float weight, float scale, int count, float* out) {
  for (int i = 0; i < count; i += kLanes) {
    const int left = count - i;
    store_first(out + i,
                multiply_add(load_first(b + i, left), splat(weight), load_first(a + i, left)) * scale, left);
  }
}

void clamp(const float* x, float low, float high, int count, float* out) {
  for (int i = 0; i < count; i += kLanes)
    store_first(out + i, smaller(splat(high), larger(splat(low), load_first(x + i, count - i))), count - i);
}

void rotate(const float* cosines, const float* sines, int count, float* __restrict a, float* __restrict b) {
  for (int i = 0; i < count; ++i) {
    const float first = a[i];
    a[i] = first * cosines[i] - b[i] * sines[i];
    b[i] = b[i] * cosines[i] + first * sines[i];
  }
}

/// The sums of the first two and of the last two codes of each step, in lanes 0 and 2.
INGOT_INLINE Words pair_sums(Words codes) {
  if constexpr (kLanes > 8) codes += swap_lanes<8 % kLanes>(codes);
  if constexpr (kLanes > 4) codes += swap_lanes<4 % kLanes>(codes);
  return codes + swap_lanes<1>(codes);
}

INGOT_INLINE uint32_t level_start(Words pairs) {
  return BlockDot<4>::start_of(-kLevelCentre * Ints(pairs)[0], -kLevelCentre * Ints(pairs)[2]);
}

void quantize(const float* x, int count, bool wide, std::byte* out) {
  constexpr int kVectors = kBlock / kLanes;
  const int blocks = ceil_to(count, kBlock) / kBlock;
  auto* scales = reinterpret_cast<float*>(out + blocks * kBlock);
  float* half_sums = scales + BlockNumbers::kSums * blocks;
  float* sums = half_sums + 2 * blocks;
  float* starts = scales + BlockNumbers::kStarts * blocks;
  for (int b = 0; b < blocks; ++b, x += kBlock, out += kBlock, count -= kBlock) {
    Floats values[kVectors];
    Ints magnitudes{};  // As integers, NaN is the largest, so it reaches the scale and the result.
    INGOT_UNROLL for (int v = 0; v < kVectors; ++v) {
      values[v] = 2 * v < kVectors || count >= kBlock ? load<Floats>(x + v * kLanes) : Floats{};
      magnitudes = larger(magnitudes, Ints(values[v]) & 0x7fffffff);
    }
    for (int v = 0; v < kVectors && wide; ++v)
        magnitudes = larger(magnitudes, load<Ints>(x + (b % 2 == 0 ? kBlock : -kBlock) + v * kLanes) & 0x7fffffff);
    const float largest = Floats(lane_max(magnitudes))[0];
    const Floats factor = splat(127 / larger(1e-30F, largest));
    Words halves[2] = {};
    INGOT_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Words rounded = Words(multiply_add(values[v], factor, splat(kRounder))) - Words(splat(kRounder));
      const Ints codes = Ints(rounded << 24) >> 24;  // Those of a NaN are bounded too.
      store_int8(out + v * kLanes, codes);
      halves[2 * v / kVectors] += Words(codes);
    }
    const float scale = largest * (1.0F / 127);
    const auto sum_of = [&](Words pairs) { return scale * static_cast<float>(Ints(pairs)[0] + Ints(pairs)[2]); };
    INGOT_UNROLL for (int h = 0; h < 2; ++h) {
      halves[h] = pair_sums(halves[h]);
      half_sums[2 * b + h] = sum_of(halves[h]);
      store(starts + blocks + 2 * b + h, level_start(halves[h]));
    }
    const Words total = halves[0] + halves[1];
    store(starts + b, level_start(total));
    scales[b] = scale;
    sums[b] = sum_of(total);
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

/// `x * sigmoid(t)`.
INGOT_INLINE Floats times_sigmoid(Floats x, Floats t) {
  return x / (1.0F + exponential(smaller(splat(88), -t)));
}

/// The standard normal distribution function, within 3e-7: 1/2 + x * P(x * x) / Q(x * x), fitted for the
/// least largest error up to |x| = 5.6. Beyond that the ratio is held, so the result runs into its bounds.
INGOT_INLINE Floats normal_share(Floats x) {
  constexpr float kP[] = {2.21453043e-8F, 6.35654169e-6F, 1.73851367e-4F,
                          4.70726332e-3F, 3.4376163e-2F,  0.398942232F};
  constexpr float kQ[] = {1.18021239e-6F, 7.51021507e-5F, 1.91298162e-3F, 2.89401207e-2F, 0.252833962F, 1};
  const Floats square = smaller(x * x, splat(5.6F * 5.6F));
  Floats p = splat(kP[0]);
  Floats q = splat(kQ[0]);
  INGOT_UNROLL for (int i = 1; i < 6; ++i) {
    p = multiply_add(p, square, splat(kP[i]));
    q = multiply_add(q, square, splat(kQ[i]));
  }
  return smaller(splat(1), larger(Floats{}, multiply_add(x, p / q, splat(0.5F))));
}

/// `activation(gate) * x`.
INGOT_INLINE Floats gated(Activation activation, Floats gate, Floats x, float limit) {
  if (activation == Activation::gelu_erf) return x * gate * normal_share(gate);
  Floats argument = gate;
  if (activation == Activation::sigmoid) {
    gate = splat(1);
  } else if (activation == Activation::gelu_tanh) {  // (1 + tanh(t)) / 2 is sigmoid(2 * t).
    argument = 1.5957691216F * (gate + 0.044715F * gate * gate * gate);
  } else if (activation == Activation::clamped_swiglu) {
    gate = smaller(splat(limit), gate);
    argument = 1.702F * gate;
    x = larger(splat(-limit), smaller(splat(limit), x)) + 1.0F;
  }
  return x * times_sigmoid(gate, argument);
}

void times(const float* a, const float* b, int count, float* out) {
  for (int i = 0; i < count; i += kLanes)
    store_first(out + i, load_first(a + i, count - i) * load_first(b + i, count - i), count - i);
}

void apply_gate(Activation activation, const float* gate, const float* x, int count, float* out) {
  for (int i = 0; i < count; i += kLanes) {
    const int left = count - i;
    const Floats factor = x != nullptr ? load_first(x + i, left) : splat(1);
    store_first(out + i, gated(activation, load_first(gate + i, left), factor, 0), left);
  }
}

void add_gated(const float* gate, const float* x, int count, float* out) {
  for (int i = 0; i < count; i += kLanes) {
    const int left = count - i;
    const Floats added = times_sigmoid(load_first(x + i, left), load_first(gate + i, left));
    store_first(out + i, load_first(out + i, left) + added, left);
  }
}

float dot(const float* a, const float* b, int count) {
  Floats sum{};
  for (int i = 0; i < count; i += kLanes)
    sum = multiply_add(load_first(a + i, count - i), load_first(b + i, count - i), sum);
  return lane_sum(sum)[0];
}

void finish(const Epilogue& epilogue) {
  constexpr int kRowsAhead = 16;
  const Epilogue e = epilogue;
  for (int64_t row = 0; row < e.rows; ++row) {
    // Other cores last read these lines, and a store would wait for each in turn.
    for (int i = 0; i < kPanelWidth && row + kRowsAhead < e.rows; i += kLineBytes / 4)
      __builtin_prefetch(e.out + (row + kRowsAhead) * e.out_stride + i, 1);
    for (int i = 0; i < e.width; i += kLanes) {
      auto result = load<Floats>(e.sums + row * kPanelWidth + i);
      if (e.bias != nullptr) result += load<Floats>(e.bias + i);
      if (e.gate != nullptr) {
        auto gate = load<Floats>(e.gate + row * kPanelWidth + i);
        if (e.gate_bias != nullptr) gate += load<Floats>(e.gate_bias + i);
        result = gated(e.finish.activation, gate, result, e.finish.limit);
      } else if (e.finish.activates) {
        result = gated(e.finish.activation, result, splat(1), 0);
      } else if (e.finish.activation == Activation::relu) {
        result = result * larger(Floats{}, result);
      }
      if (const float cap = e.finish.soft_cap; cap != 0) {
        result = times_sigmoid(splat(2 * cap), result * (2 / cap)) - cap;
      }
      const int64_t at = row * e.out_stride + i;
      if (e.residual != nullptr)
        result = (result + load_first(e.residual + at, e.width - i)) * e.finish.scale;
      store_first(e.out + at, result, e.width - i);
    }
  }
}

uint32_t checksum(const std::byte* data, int64_t bytes) {
  Words sum{};
  for (const std::byte* end = data + bytes; data < end; data += kLineBytes) {
    prefetch_after<kLineBytes>(data);
    for (int i = 0; i < kLineBytes; i += sizeof(Words)) sum += load<Words>(data + i);
  }
  return lane_sum(sum)[0];
}
