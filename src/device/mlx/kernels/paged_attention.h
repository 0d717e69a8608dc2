// Attention of single rows over pages that lie anywhere in a pool, as one source for Metal and CUDA. It
// follows metal.h or cuda.h, and keeps to what both languages have: no lambda, no global constant but an
// enum's, and no pointer or reference to a local.
//
// `attend` gives each warp a few query heads of one row, and one split of that row's pages. `merge` joins the
// splits. The 32 lanes of a warp are 4 teams of 8. A team takes 8 of a page's 32 keys in turn, and each of
// its lanes holds 4 of every 32 channels.

namespace paged {

enum { kLanes = 32, kTeam = 8 };

/// A step's table starts with these numbers. Each row then has `kRowFields`, and the page ids follow.
enum { kRows, kSplits, kSplitPages, kPoolTokens, kHeaderFields };
/// The row sees the positions from its first key up to its end. That of position p is in the page
/// `table[page base + p / 32]`.
enum { kFirstKey, kEnd, kPageBase, kRowFields };
/// A split's result for one head is the weighted sum of its values, and then these.
enum { kLargestScore, kTotalWeight, kSplitFields };

template <class T>
struct alignas(4 * sizeof(T)) Four {
  T at[4];
};

/// The score of a key that is not seen. Unlike an infinity, it may be subtracted from itself.
INGOT_KERNEL float no_score() {
  return -1e30F;
}

INGOT_KERNEL float larger(float a, float b) {
  return a > b ? a : b;
}

template <class T>
INGOT_KERNEL Four<float> load_four(const INGOT_GLOBAL T* from, float factor) {
  const Four<T> stored = *reinterpret_cast<const INGOT_GLOBAL Four<T>*>(from);
  Four<float> four;
  INGOT_UNROLL
  for (int i = 0; i < 4; ++i) four.at[i] = static_cast<float>(stored.at[i]) * factor;
  return four;
}

/// A lane's channels from one group of 32 in a pool. Each group of an int8 pool has a scale.
template <class Entry, class T>
INGOT_KERNEL Four<float> load_entries(const INGOT_GLOBAL Entry* entries, const INGOT_GLOBAL T* scales,
                                      size_t group, int member) {
  return load_four(entries + group * 32 + member * 4,
                   sizeof(Entry) == 1 ? static_cast<float>(scales[group]) : 1);
}

/// `queries` is [rows, heads, Size], `entries` is [2, kv_heads, pool tokens, Size], and `results` is [rows,
/// heads, splits, Size + kSplitFields]. Each warp takes `Block` heads that share their keys.
template <int Size, int Block, class T, class Entry>
INGOT_KERNEL void attend(unsigned index, int heads, int kv_heads, const INGOT_GLOBAL T* queries,
                         const INGOT_GLOBAL Entry* entries, const INGOT_GLOBAL T* scales,
                         const INGOT_GLOBAL int* table, float scale, INGOT_GLOBAL float* results) {
  enum { kGroups = Size / 32 };
  const int lane = static_cast<int>(index % kLanes);
  const int member = lane % kTeam;
  const int team_key = lane - member;

  // Neighbouring warps read the same pages at the same time, even those of rows that share a prefix.
  const int sharers = heads / kv_heads;
  const int blocks = (sharers + Block - 1) / Block;
  const int warp = static_cast<int>(index / kLanes);
  const int row = warp / blocks % table[kRows];
  const int kv_head = warp / blocks / table[kRows] % kv_heads;
  const int split = warp / blocks / table[kRows] / kv_heads;
  if (split >= table[kSplits]) return;
  const int first_head = kv_head * sharers + warp % blocks * Block;
  const int end_head = (kv_head + 1) * sharers;  // the last block may reach past it

  const INGOT_GLOBAL int* own = table + kHeaderFields + row * kRowFields;
  const int first_key = own[kFirstKey];
  const int end = own[kEnd];
  const int first_page = first_key / kLanes + split * table[kSplitPages];
  const int end_page = first_page + table[kSplitPages];
  const size_t pool_tokens = table[kPoolTokens];

  Four<float> query[Block][kGroups];
  Four<float> sums[Block][kGroups] = {};
  float largest[Block];
  float total[Block] = {};  // of this lane's keys
  INGOT_UNROLL
  for (int h = 0; h < Block; ++h) {
    const int head = first_head + h < end_head ? first_head + h : first_head;
    largest[h] = no_score();
    INGOT_UNROLL
    for (int g = 0; g < kGroups; ++g)
      query[h][g] = load_four(queries + (row * heads + head) * Size + g * 32 + member * 4, scale);
  }

  for (int page = first_page; page < end_page && page * kLanes < end; ++page) {
    const size_t keys = kv_head * pool_tokens + table[own[kPageBase] + page] * kLanes + team_key;
    const size_t values = keys + kv_heads * pool_tokens;

    float dots[Block][kTeam] = {};
    INGOT_UNROLL
    for (int k = 0; k < kTeam; ++k) {
      INGOT_UNROLL
      for (int g = 0; g < kGroups; ++g) {
        const Four<float> key = load_entries(entries, scales, (keys + k) * kGroups + g, member);
        INGOT_UNROLL
        for (int h = 0; h < Block; ++h) {
          INGOT_UNROLL
          for (int i = 0; i < 4; ++i) dots[h][k] += query[h][g].at[i] * key.at[i];
        }
      }
    }

    const int position = page * kLanes + lane;
    const bool seen = position >= first_key && position < end;
    float weights[Block];
    INGOT_UNROLL
    for (int h = 0; h < Block; ++h) {
      // Pairs of lanes swap halves of their partial sums, until lane i has the whole score of key i.
      INGOT_UNROLL
      for (int width = kTeam / 2; width > 0; width /= 2) {
        const bool upper = (member & width) != 0;
        INGOT_UNROLL
        for (int k = 0; k < width; ++k) {
          const float low = dots[h][k];
          const float high = dots[h][k + width];
          dots[h][k] = (upper ? high : low) + value_of_lane(upper ? low : high, lane ^ width);
        }
      }
      float top = seen ? larger(dots[h][0], largest[h]) : largest[h];
      INGOT_UNROLL
      for (int width = 1; width < kLanes; width *= 2) top = larger(value_of_lane(top, lane ^ width), top);

      const float fade = fast_exp(largest[h] - top);
      largest[h] = top;
      weights[h] = seen ? fast_exp(dots[h][0] - top) : 0;
      total[h] = total[h] * fade + weights[h];
      INGOT_UNROLL
      for (int g = 0; g < kGroups; ++g) {
        INGOT_UNROLL
        for (int i = 0; i < 4; ++i) sums[h][g].at[i] *= fade;
      }
    }

    INGOT_UNROLL
    for (int k = 0; k < kTeam; ++k) {
      float weight[Block];
      INGOT_UNROLL
      for (int h = 0; h < Block; ++h) weight[h] = value_of_lane(weights[h], team_key + k);
      INGOT_UNROLL
      for (int g = 0; g < kGroups; ++g) {
        const Four<float> value = load_entries(entries, scales, (values + k) * kGroups + g, member);
        INGOT_UNROLL
        for (int h = 0; h < Block; ++h) {
          INGOT_UNROLL
          for (int i = 0; i < 4; ++i) sums[h][g].at[i] += weight[h] * value.at[i];
        }
      }
    }
  }

  INGOT_UNROLL
  for (int h = 0; h < Block; ++h) {
    if (first_head + h >= end_head) continue;
    const size_t slot = static_cast<size_t>(row * heads + first_head + h) * table[kSplits] + split;
    INGOT_GLOBAL float* result = results + slot * (Size + kSplitFields);
    INGOT_UNROLL
    for (int width = 1; width < kLanes; width *= 2) total[h] += value_of_lane(total[h], lane ^ width);
    if (lane == 0) {
      result[Size + kLargestScore] = largest[h];
      result[Size + kTotalWeight] = total[h];
    }
    INGOT_UNROLL
    for (int g = 0; g < kGroups; ++g) {
      INGOT_UNROLL
      for (int i = 0; i < 4; ++i) {
        float sum = sums[h][g].at[i];
        INGOT_UNROLL
        for (int width = kTeam; width < kLanes; width *= 2) sum += value_of_lane(sum, lane ^ width);
        if (lane < kTeam) result[g * 32 + member * 4 + i] = sum;
      }
    }
  }
}

/// One thread for each channel of `output`, which is [rows, heads, size]. `sinks` points to one for each
/// head, in whichever address space.
template <bool HasSinks, class Sinks, class T>
INGOT_KERNEL void merge(unsigned index, int heads, int size, const INGOT_GLOBAL float* results,
                        const INGOT_GLOBAL int* table, Sinks sinks, INGOT_GLOBAL T* output) {
  const int row_head = static_cast<int>(index / size);
  if (row_head >= table[kRows] * heads) return;
  const int splits = table[kSplits];
  const int stride = size + kSplitFields;
  const INGOT_GLOBAL float* own = results + static_cast<size_t>(row_head) * splits * stride;

  const float sink = HasSinks ? static_cast<float>(sinks[row_head % heads]) : no_score();
  float top = sink;
  for (int split = 0; split < splits; ++split) top = larger(own[split * stride + size + kLargestScore], top);
  float total = fast_exp(sink - top);
  float sum = 0;
  for (int split = 0; split < splits; ++split) {
    const float fade = fast_exp(own[split * stride + size + kLargestScore] - top);
    total += fade * own[split * stride + size + kTotalWeight];
    sum += fade * own[split * stride + index % size];
  }
  output[index] = static_cast<T>(sum / total);
}

}  // namespace paged
