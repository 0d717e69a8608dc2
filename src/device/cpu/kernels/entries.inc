// Scores and attention over `Entries`, which each row has chosen for itself.

template <bool Int8>
INGOT_INLINE Floats load_entry(const std::byte* entry, int size, int channel) {
  if constexpr (Int8) {
    return to_floats(load_int8(entry + channel)) * load<float>(entry + size + 4 * (channel / kBlock));
  } else {
    return load_f16(entry + 2 * channel);
  }
}

/// With four queries, these fill AVX2's registers.
constexpr int kTileEntries = 3;

template <int Queries, bool Int8>
[[gnu::noinline]] void score_tile(const EntryScores& scoring, int query, int key) {
  const int size = scoring.keys.size;
  const std::byte* const* keys = scoring.keys.at + key;
  const float* queries = scoring.queries + int64_t{query} * size;
  Floats sums[Queries][kTileEntries] = {};
  for (int block = 0; block < size; block += kBlock) {
    INGOT_UNROLL for (int k = 0; k < kTileEntries; ++k) {
      __builtin_prefetch(keys[k + 2 * kTileEntries] + block * (Int8 ? 1 : 2));
    }
    for (int i = block; i < block + kBlock; i += kLanes) {
      Floats entries[kTileEntries];
      INGOT_UNROLL for (int k = 0; k < kTileEntries; ++k) entries[k] = load_entry<Int8>(keys[k], size, i);
      INGOT_UNROLL for (int q = 0; q < Queries; ++q) {
        const auto x = load<Floats>(queries + q * size + i);
        INGOT_UNROLL for (int k = 0; k < kTileEntries; ++k) sums[q][k] = multiply_add(entries[k], x, sums[q][k]);
      }
    }
  }
  // A row of scores has room for the last tile's excess.
  float* out = scoring.scores + int64_t{query} * kScoreStride + key;
  INGOT_UNROLL for (int q = 0; q < Queries; ++q) {
    INGOT_UNROLL for (int k = 0; k < kTileEntries; ++k) out[q * kScoreStride + k] = lane_sum(sums[q][k])[0];
  }
}

void score_entries(const EntryScores& scoring) {
  for (int key = 0; key < scoring.keys.count; key += kTileEntries) {
    for_each_tile<4>(0, scoring.count, [&]<int Queries>(int query) {
      scoring.keys.int8 ? score_tile<Queries, true>(scoring, query, key)
                        : score_tile<Queries, false>(scoring, query, key);
    });
  }
}

/// One block of channels of the values, whose inputs are tokens.
template <bool Int8>
struct EntrySource {
  const std::byte* const* keys;
  int64_t value_offset;
  int size;
  int channel;

  INGOT_INLINE Strip read(int input, int strip) const {
    __builtin_prefetch(keys[input + kEntriesAhead] + value_offset + channel * (Int8 ? 1 : 2));
    const std::byte* value = keys[input] + value_offset;
    const int first = channel + strip * kStripWidth;
    return {load_entry<Int8>(value, size, first), load_entry<Int8>(value, size, first + kLanes)};
  }
};

void attend_entries(const EntrySpan& span) {
  const EntryScores& scoring = span.scoring;
  const Entries& keys = scoring.keys;
  score_entries(scoring);
  for (int64_t q = 0; q < scoring.count; ++q) {
    store(span.out + q * span.out_stride + keys.size,
          weigh(scoring.scores + q * kScoreStride, {0, keys.count}, {0, keys.count}));
  }
  // Each run of tokens prefetches the next.
  for (int first = 0; first < keys.count; first += kEntriesAhead) {
    for (int channel = 0; channel < keys.size; channel += kBlock) {
      const FloatMatmul product{.x = scoring.scores,
                                .x_stride = kScoreStride,
                                .rows = scoring.count,
                                .first = first,
                                .end = smaller(first + kEntriesAhead, keys.count),
                                .out = span.out + channel,
                                .out_stride = span.out_stride,
                                .accumulate = first > 0};
      keys.int8 ? float_matmul(EntrySource<true>{keys.at, span.value_offset, keys.size, channel}, product)
                : float_matmul(EntrySource<false>{keys.at, span.value_offset, keys.size, channel}, product);
    }
  }
}
