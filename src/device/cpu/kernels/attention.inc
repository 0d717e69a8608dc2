// Attention over one span: two float products around a softmax.

/// Int8 keys, whose inputs are channels, or values, whose inputs are tokens.
template <bool Keys>
struct Int8Source {
  const std::byte* data;
  int64_t input_bytes;
  const float* scales;  // [blocks][kPageTokens] for keys, [kPageTokens] for values
  int64_t prefetch_bytes;

  INGOT_INLINE Strip read(int input, int strip) const {
    const std::byte* from = data + input * input_bytes + strip * kStripWidth;
    __builtin_prefetch(from + prefetch_bytes);
    Strip result;
    INGOT_UNROLL for (int h = 0; h < 2; ++h) {
      const Floats scale = Keys ? load<Floats>(scales + (input & -kBlock) + strip * kStripWidth + h * kLanes)
                                : splat(scales[input]);
      result.half[h] = to_floats(load_int8(from + h * kLanes)) * scale;
    }
    return result;
  }
};

/// Widens `count` rows of an int8 head's scales, from row `first`.
void widen_scales(const AttentionSpan& span, int page, int first, int count, float* out) {
  const std::byte* from = span.pages[page] + kPageTokens * (span.sides * span.head_size + 2 * first);
  for (int i = 0; i < count * kPageTokens; i += kLanes) store(out + i, load_f16(from + 2 * i));
}

INGOT_INLINE int blocks_in(int head_size) {
  return (head_size + kBlock - 1) / kBlock;
}

void score_page(const AttentionSpan& span, int page, int64_t prefetch_bytes) {
  const std::byte* keys = span.pages[page];
  const FloatMatmul product{.x = span.queries,
                             .x_stride = span.head_size,
                             .rows = span.count,
                             .first = 0,
                             .end = span.head_size,
                             .out = span.scores + page * kPageTokens,
                             .out_stride = kScoreStride,
                             .accumulate = false};
  if (span.int8) {
    float scales[kMaxHeadSize / kBlock * kPageTokens];
    widen_scales(span, page, 0, blocks_in(span.head_size), scales);
    widening_matmul(Int8Source<true>{keys, kPageTokens, scales, prefetch_bytes}, product);
  } else {
    widening_matmul(FloatSource<FloatType::f16>{keys, 2 * kPageTokens, 2 * kStripWidth, prefetch_bytes},
                     product);
  }
}

/// Turns the scores of `keys` into weights. Those outside `visible` become exactly 0, and change no sum.
SoftmaxState weigh(float* scores, KeyRange keys, KeyRange visible) {
  const int first = keys.first / kLanes * kLanes;
  const int end = (keys.end + kLanes - 1) / kLanes * kLanes;
  for (int i = first; i < smaller(visible.first, end); ++i) scores[i] = -kInfinity;
  for (int i = larger(visible.end, first); i < end; ++i) scores[i] = -kInfinity;
  Floats largest = splat(-__FLT_MAX__);
  for (int i = first; i < end; i += kLanes) largest = larger(load<Floats>(scores + i), largest);
  largest = lane_max(largest);
  Floats total{};
  for (int i = first; i < end; i += kLanes) {
    const Floats weights = exponential(load<Floats>(scores + i) - largest);
    store(scores + i, weights);
    total += weights;
  }
  return {largest[0], lane_sum(total)[0]};
}

/// Where the head size is ragged, the last panel reads on into the next token. Nobody reads those sums.
void gather_page(const AttentionSpan& span, int page, int64_t prefetch_bytes) {
  const std::byte* values = span.values[page];
  const int size = span.head_size;
  const int start = page * kPageTokens;
  for (int block = 0; block < blocks_in(size); ++block) {
    const FloatMatmul product{.x = span.scores + start,
                               .x_stride = kScoreStride,
                               .rows = span.count,
                               .first = larger(span.keys.first - start, 0),
                               .end = smaller(span.keys.end - start, kPageTokens),
                               .out = span.out + block * kBlock,
                               .out_stride = span.out_stride,
                               .accumulate = start > span.keys.first};
    const int element = block * kBlock;
    if (span.int8) {
      float scales[kPageTokens];
      widen_scales(span, page, (span.sides - 1) * blocks_in(size) + block, 1, scales);
      widening_matmul(Int8Source<false>{values + element, size, scales, prefetch_bytes}, product);
    } else {
      float_matmul(
          FloatSource<FloatType::f16>{values + 2 * element, 2 * size, 2 * kStripWidth, prefetch_bytes},
          product);
    }
  }
}

void attend(const AttentionSpan& span) {
  const int first = span.keys.first / kPageTokens;
  const int last = (span.keys.end - 1) / kPageTokens;
  // Each product prefetches what the next one reads.
  for (int page = first; page <= last; ++page) {
    const std::byte* next = page < last ? span.pages[page + 1] : span.values[first];
    score_page(span, page, next - span.pages[page]);
  }
  for (int64_t q = 0; q < span.count; ++q) {
    store(span.out + q * span.out_stride + blocks_in(span.head_size) * kBlock,
          weigh(span.scores + q * kScoreStride, span.keys, span.visible[q]));
  }
  for (int page = first; page <= last; ++page) {
    gather_page(span, page, span.values[smaller(page + 1, last)] - span.values[page]);
  }
}
