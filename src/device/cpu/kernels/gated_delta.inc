// The convolution and the recurrence of gated delta and Mamba layers.

float convolve(const ConvolutionRun& run) {
  const ConvolutionRun c = run;
  Floats squares{};
  for (int i = 0; i < c.count; i += kLanes) {
    Floats sum = c.bias != nullptr ? load_first(c.bias + i, c.count - i) : Floats{};
    for (int tap = 0; tap < c.taps; ++tap) {
      sum = multiply_add(load_first(c.weights + tap * c.weight_stride + i, c.count - i),
                         load_first(c.inputs[tap * c.dilation] + i, c.count - i), sum);
    }
    const Floats result = c.activates ? times_sigmoid(sum, sum) : sum;
    store_first(c.out + i, result, c.count - i);
    squares = multiply_add(result, result, squares);
  }
  return lane_sum(squares)[0];
}

/// The columns of a state do not affect each other, so a strip of them stays in the first cache while it
/// takes all the tokens. The pass that updates it for one token also multiplies it by the key of the next.
template <bool Corrects>
void recur_strip(const DeltaRun& run, int column) {
  const int size = run.key_size;
  const float* from = run.state_in + int64_t{column} * size;
  float* to = run.state_out + int64_t{column} * size;
  const int counts[2] = {run.value_size - column, larger(run.value_size - column - kLanes, 0)};
  Floats recalled[2] = {};
  for (int i = 0; Corrects && i < size; ++i) {
    INGOT_UNROLL for (int h = 0; h < 2; ++h) {
      recalled[h] =
          multiply_add(load<Floats>(from + i * kStripWidth + h * kLanes), splat(run.keys[i]), recalled[h]);
    }
  }
  for (int64_t row = 0; row < run.rows; ++row, from = to) {
    const float* query = run.queries + row * run.stride;
    const float* key = run.keys + row * run.stride;
    const float* next_key = row + 1 < run.rows ? key + run.stride : key;
    const Floats decay = splat(run.rates[row].decay);
    Floats changes[2];
    Floats results[2] = {};
    INGOT_UNROLL for (int h = 0; h < 2; ++h) {
      const Floats value = load_first(run.values + row * run.stride + column + h * kLanes, counts[h]);
      changes[h] = (value - decay * recalled[h]) * run.rates[row].gain;
      recalled[h] = Floats{};
    }
    for (int64_t i = 0; i < size; ++i) {
      const Floats inputs[3] = {splat(key[i]), splat(query[i]), splat(next_key[i])};
      INGOT_UNROLL for (int h = 0; h < 2; ++h) {
        const int64_t at = i * kStripWidth + h * kLanes;
        if (h * sizeof(Floats) % kLineBytes == 0) __builtin_prefetch(from + at + size * kStripWidth);
        const Floats state = multiply_add(changes[h], inputs[0], load<Floats>(from + at) * decay);
        store(to + at, state);
        results[h] = multiply_add(state, inputs[1], results[h]);
        if constexpr (Corrects) recalled[h] = multiply_add(state, inputs[2], recalled[h]);
      }
    }
    INGOT_UNROLL for (int h = 0; h < 2; ++h) {
      store_first(run.out + row * run.out_stride + column + h * kLanes, results[h], counts[h]);
    }
  }
}

void recur(const DeltaRun& run) {
  for (int column = 0; column < run.value_size; column += kStripWidth)
    run.corrects ? recur_strip<true>(run, column) : recur_strip<false>(run, column);
}
