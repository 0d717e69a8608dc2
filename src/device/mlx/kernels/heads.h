// Norms a row's heads, rotates them, and lays its keys and values out for the pool, in place of five kernels.
// It keeps to the same rules as paged_attention.h. A warp takes one query, or one key and its value.

namespace heads {

/// A layer's settings are these floats. Then come the weights of the three norms, and RoPE's frequencies.
/// There is an epsilon for queries, keys and values, which is negative where they have no norm.
enum { kHeads, kStoredHeads, kStride, kPairs, kMagnitude, kEpsilons, kFields = kEpsilons + 3 };
enum { kQuery, kKey, kValue };

/// Lane l has channel l of every 32.
template <int Size>
struct Head {
  float at[Size / 32];
};

template <int Size, class In>
INGOT_KERNEL Head<Size> transformed(const INGOT_GLOBAL In* from, const INGOT_GLOBAL float* settings, int kind,
                                    int lane, float time) {
  Head<Size> head;
  float squares = 0;
  INGOT_UNROLL
  for (int i = 0; i < Size / 32; ++i) {
    head.at[i] = static_cast<float>(from[32 * i + lane]);
    squares += head.at[i] * head.at[i];
  }
  INGOT_UNROLL
  for (int width = 1; width < 32; width *= 2) squares += value_of_lane(squares, lane ^ width);
  const float epsilon = settings[kEpsilons + kind];
  const float factor = epsilon < 0 ? 1 : inverse_root(squares / Size + epsilon);
  const INGOT_GLOBAL float* weights = settings + kFields + kind * Size;
  const int pairs = kind == kValue ? 0 : static_cast<int>(settings[kPairs]);
  INGOT_UNROLL
  for (int i = 0; i < Size / 32; ++i) {
    const int channel = 32 * i + lane;
    head.at[i] *= factor * weights[channel];
    if (channel >= 2 * pairs) continue;
    const bool is_first = channel < pairs;
    const int partner = is_first ? channel + pairs : channel - pairs;
    const float other = static_cast<float>(from[partner]) * factor * weights[partner];
    const float angle = time * settings[kFields + 3 * Size + (is_first ? channel : partner)];
    head.at[i] =
        settings[kMagnitude] * (head.at[i] * cosine(angle) + (is_first ? -other : other) * sine(angle));
  }
  return head;
}

/// `input` has rows of [queries | keys | values | anything]. `queries` is [rows, heads, Size], and `entries`
/// is [rows, 2, stored heads, Size]. `times` points to one for each row, in whichever address space.
template <int Size, class In, class Times, class T>
INGOT_KERNEL void prepare(unsigned index, const INGOT_GLOBAL In* input, Times times,
                          const INGOT_GLOBAL float* settings, INGOT_GLOBAL T* queries,
                          INGOT_GLOBAL T* entries) {
  const int query_heads = static_cast<int>(settings[kHeads]);
  const int stored_heads = static_cast<int>(settings[kStoredHeads]);
  const int lane = static_cast<int>(index % 32);
  const int slot = static_cast<int>(index / 32) % (query_heads + stored_heads);
  const size_t row = static_cast<int>(index / 32) / (query_heads + stored_heads);
  const INGOT_GLOBAL In* from = input + row * static_cast<int>(settings[kStride]) + slot * Size;
  const float time = static_cast<float>(times[row]);
  const Head<Size> head = transformed<Size>(from, settings, slot < query_heads ? kQuery : kKey, lane, time);
  if (slot < query_heads) {
    INGOT_UNROLL
    for (int i = 0; i < Size / 32; ++i)
      queries[(row * query_heads + slot) * Size + 32 * i + lane] = static_cast<T>(head.at[i]);
    return;
  }
  const Head<Size> values = transformed<Size>(from + stored_heads * Size, settings, kValue, lane, time);
  INGOT_GLOBAL T* to = entries + (row * 2 * stored_heads + slot - query_heads) * Size + lane;
  INGOT_UNROLL
  for (int i = 0; i < Size / 32; ++i) {
    // As in `Pool::entries_of`, a value that is not finite spoils its key instead.
    const float value = static_cast<float>(static_cast<T>(values.at[i]));
    to[32 * i] = static_cast<T>(is_finite(value) ? head.at[i] : not_a_number());
    to[stored_heads * Size + 32 * i] = static_cast<T>(is_finite(value) ? value : 0.0F);
  }
}

}  // namespace heads
