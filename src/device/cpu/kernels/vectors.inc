// What every vector layer has in common.

#define INGOT_INLINE [[gnu::always_inline]] inline
#define INGOT_UNROLL _Pragma("GCC unroll 16")

using Words = uint32_t __attribute__((vector_size(sizeof(Floats))));

constexpr int kLanes = sizeof(Floats) / sizeof(float);
constexpr int kStripWidth = 2 * kLanes;
constexpr int kPanelStrips = kPanelWidth / kStripWidth;
constexpr int kLineBytes = 64;
/// How far ahead of a stream of weights its cache lines are asked for. Twice 1024 reads more slowly on Zen
/// without AVX-512, and a tenth faster on Zen 5.
constexpr int kPrefetchBytes = kLanes == 16 ? 2048 : 1024;
/// Likewise into the second-level cache, or 0. Memory is so far from a Xeon's cores that this gains an eighth.
constexpr int kFarPrefetchBytes = kLanes == 16 ? 8192 : 0;
constexpr float kInfinity = __builtin_inff();
/// Adding this to a small float leaves the nearest integer in its low bits.
constexpr float kRounder = 0x1.8p23F;

template <class T>
INGOT_INLINE T load(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof(T));
  return value;
}

template <class T>
INGOT_INLINE void store(void* to, T value) {
  __builtin_memcpy(to, &value, sizeof(T));
}

/// For so many bytes of a stream.
template <int Bytes>
INGOT_INLINE void prefetch_after(const std::byte* data) {
  INGOT_UNROLL for (int i = 0; i < Bytes; i += kLineBytes) {
    __builtin_prefetch(data + kPrefetchBytes + i);
    if constexpr (kFarPrefetchBytes > 0) __builtin_prefetch(data + kFarPrefetchBytes + i, 0, 2);
  }
}

/// Lanes from `count` on are zero, and their memory is not touched.
INGOT_INLINE Floats load_first(const float* from, int count) {
  if (count >= kLanes) return load<Floats>(from);
  Floats x{};
  __builtin_memcpy(&x, from, count * sizeof(float));
  return x;
}

INGOT_INLINE void store_first(float* to, Floats x, int count) {
  if (count >= kLanes) return store(to, x);
  const Floats copy = x;
  __builtin_memcpy(to, &copy, count * sizeof(float));
}

INGOT_INLINE int ceil_to(int value, int multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

INGOT_INLINE Floats splat(float x) {
  return x - Floats{};
}

INGOT_INLINE Floats to_floats(Ints x) {
  return __builtin_convertvector(x, Floats);
}

/// `b` if either is NaN.
template <class T>
INGOT_INLINE T larger(T a, T b) {
  return a > b ? a : b;
}

template <class T>
INGOT_INLINE T smaller(T a, T b) {
  return a < b ? a : b;
}

template <int Distance, class Vector, int... Lane>
INGOT_INLINE Vector swap_lanes(Vector x, std::integer_sequence<int, Lane...> /*lanes*/) {
  return __builtin_shufflevector(x, x, (Lane ^ Distance)...);
}

template <int Distance, class Vector>
INGOT_INLINE Vector swap_lanes(Vector x) {
  return swap_lanes<Distance>(x, std::make_integer_sequence<int, kLanes>());
}

/// Combines all lanes, and leaves the result in each.
template <int Distance = kLanes / 2, class Vector, class Combine>
INGOT_INLINE Vector fold(Vector x, Combine combine) {
  x = combine(x, swap_lanes<Distance>(x));
  if constexpr (Distance > 1) x = fold<Distance / 2>(x, combine);
  return x;
}

template <class Vector>
INGOT_INLINE Vector lane_sum(Vector x) {
  return fold(x, [](Vector a, Vector b) { return a + b; });
}

template <class Vector>
INGOT_INLINE Vector lane_max(Vector x) {
  return fold(x, [](Vector a, Vector b) { return larger(a, b); });
}

/// For x up to 88, with a relative error under 4e-6. It keeps NaN, and gives 0 rather than a subnormal.
INGOT_INLINE Floats exponential(Floats x) {
  const Floats shifted = multiply_add(x, splat(1.44269504F), splat(kRounder));
  const Floats rest = multiply_add(shifted - kRounder, splat(-0.693147181F), x);
  Floats series = multiply_add(splat(1.0F / 720), rest, splat(1.0F / 120));
  series = multiply_add(series, rest, splat(1.0F / 24));
  series = multiply_add(series, rest, splat(1.0F / 6));
  series = multiply_add(series, rest, splat(0.5F));
  series = multiply_add(series, rest, splat(1));
  series = multiply_add(series, rest, splat(1));
  const auto power_of_two = Floats((Words(shifted) << 23) + Words(splat(1)));
  return x < -80.0F ? Floats{} : series * power_of_two;
}

/// One value for each output of a strip.
struct Strip {
  Floats half[2];
};

template <FloatType Type>
constexpr int kStripBytes = kStripWidth*(Type == FloatType::f32 ? 4 : 2);

template <FloatType Type>
INGOT_INLINE Strip load_strip(const std::byte* from) {
  if constexpr (Type == FloatType::bf16) {
    const auto pairs = load<Words>(from);
    return {Floats(pairs << 16), Floats(pairs & 0xffff0000)};
  } else if constexpr (Type == FloatType::f16) {
    return {load_f16(from), load_f16(from + 2 * kLanes)};
  } else {
    return {load<Floats>(from), load<Floats>(from + 4 * kLanes)};
  }
}

/// Calls `tile(first)` for whole tiles that cover `rows`, which is at least `Rows`. The last one may go over
/// some rows of the one before again.
template <int Rows, class Tile>
INGOT_INLINE void for_each_whole_tile(int rows, const Tile& tile) {
  for (int first = 0; first < rows; first += Rows) tile(smaller(first, rows - Rows));
}

/// Calls `tile.operator()<N>(first)` over rows [first, rows): N is `Rows` while that fits, then all that
/// are left. So the few rows that verify drafts pass over the weights once, or twice at most.
template <int Rows, class Tile>
INGOT_INLINE void for_each_tile(int first, int rows, const Tile& tile) {
  for (; first + Rows <= rows; first += Rows) tile.template operator()<Rows>(first);
  if constexpr (Rows > 1) for_each_tile<Rows - 1>(first, rows, tile);
}
