// One kernel prepares the queries and stores the keys of blocks that end. The next scores every block on the
// tensor cores, and the last finds the lowest score that is taken by bisection.
#include "device/cuda/kernels/f16.cuh"
#include "device/cuda/kernels/indexer.hpp"

namespace ingot::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kChooserThreads = 1024;

__device__ int place_of_block(const Indexer& indexer, const IndexWork& work, int table, int block) {
  const int in_page = indexer.keys.index_keys;
  const int page = block >> (__ffs(in_page) - 1);
  return work.tables[table + page] * in_page + (block & (in_page - 1));
}

/// A warp norms a vector in shared memory, applies RoPE, and writes it with its padding.
__device__ void finish_vector(const Indexer& indexer, const float* vector, const Norm& norm,
                              const Place& place, int is_long, F16* to) {
  __syncwarp();
  float squares = 0;
  for (int i = threadIdx.x % 32; i < indexer.key_size; i += 32) squares = fmaf(vector[i], vector[i], squares);
  const float factor = rsqrtf(lane_sum(squares) / static_cast<float>(indexer.key_size) + norm.epsilon);
  const auto normed = [&](int i) {
    return norm.weight != nullptr ? vector[i] * factor * norm.weight[i] : vector[i];
  };
  const int count = indexer.frequency_count;
#pragma unroll 4
  for (int i = threadIdx.x % 32; i < indexer.keys.channels; i += 32) {
    float x = i < indexer.key_size ? normed(i) : 0;
    if (i < 2 * count) {
      const int pair = i < count ? i : i - count;
      const float axis = indexer.axes[pair];
      const float2 turn = cos_sin(static_cast<float>(axis == 0   ? place[0]
                                                     : axis == 1 ? place[1]
                                                                 : place[2]),
                                  indexer.frequencies[is_long * count + pair]);
      x = (x * turn.x + (i < count ? -normed(i + count) : normed(pair)) * turn.y) * indexer.magnitude;
    }
    to[i] = make_f16_pair(x, 0);
  }
  __syncwarp();
}

/// A warp's view of the block keys of one segment. Offsets count its rows.
class SegmentKeys {
 public:
  __device__ SegmentKeys(const Indexer& indexer, const IndexWork& work, const DeltaSegment& segment,
                         float* vector)
      : indexer_(indexer),
        work_(work),
        segment_(segment),
        first_(work.rows[segment.first_row]),
        vector_(vector) {}

  /// The rows of its block that come before a row.
  __device__ int before(int offset) const {
    return (first_.position + offset) & (indexer_.block_tokens() - 1);
  }
  __device__ bool ends_block(int offset) const { return before(offset + 1) == 0; }

  __device__ void store(int offset) const {
    const Place place = sum_up_to(offset, 1 / static_cast<float>(indexer_.block_tokens()));
    const int64_t at =
        place_of_block(indexer_, work_, first_.table, (first_.position + offset) / indexer_.block_tokens());
    finish_vector(indexer_, vector_, indexer_.key_norm, place, work_.places[segment_.first_row].is_long,
                  reinterpret_cast<F16*>(indexer_.keys.data) + at * indexer_.keys.channels);
  }

  /// A state in which no block is unfinished is never read.
  __device__ void save(int offset, StateId slot) const {
    if (slot == kFreshState || ends_block(offset)) return;
    const Place place = sum_up_to(offset, 1);
    __syncwarp();
    for (int i = threadIdx.x % 32; i < indexer_.key_size; i += 32) state(slot)[i] = vector_[i];
#pragma unroll
    for (int axis = 0; axis < 3; ++axis)
      state(slot)[indexer_.key_size + axis] = static_cast<float>(place[axis]);
  }

 private:
  __device__ float* state(StateId slot) const {
    return indexer_.states + int64_t{slot} * (indexer_.key_size + 3);
  }

  /// Leaves the sum of the keys of a row's block so far in the vector, and returns the place of its first
  /// row.
  __device__ Place sum_up_to(int offset, float factor) const {
    const int start = offset - before(offset);
    const float* earlier = start < 0 && segment_.state_in != kFreshState ? state(segment_.state_in) : nullptr;
    const float* keys = indexer_.input + int64_t{segment_.first_row} * indexer_.input_stride +
                        indexer_.heads * indexer_.key_size;
#pragma unroll 4
    for (int i = threadIdx.x % 32; i < indexer_.key_size; i += 32) {
      float sum = earlier != nullptr ? earlier[i] : 0;
      for (int row = max(start, 0); row <= offset; ++row)
        sum += keys[int64_t{row} * indexer_.input_stride + i];
      vector_[i] = sum * factor;
    }
    if (earlier == nullptr) return work_.places[segment_.first_row + max(start, 0)].place;
    const float* place = earlier + indexer_.key_size;
    return {static_cast<int>(place[0]), static_cast<int>(place[1]), static_cast<int>(place[2])};
  }

  const Indexer& indexer_;
  const IndexWork& work_;
  const DeltaSegment& segment_;
  DraftRow first_;
  float* vector_;
};

/// A block takes a row, and its last warp the keys. That of a segment's first row does all that reads or
/// writes a state, and the state after that row last, since it may replace the one that was read.
__global__ void __launch_bounds__(32 * kWarps)
    index_kernel(const __grid_constant__ Indexer indexer, const __grid_constant__ IndexWork work,
                 const __grid_constant__ DeltaWork segments) {
  __shared__ float vectors[kWarps][kLargestHead];
  let_next_start();
  const int64_t row = blockIdx.x;
  const DeltaSegment segment = segments.row_segments[row];
  const RowPlace place = work.places[row];
  const int warp = threadIdx.x / 32;
  await_previous();
  if (segment.rows == 0) return;
  if (warp < kWarps - 1) {
    for (int head = warp; head < indexer.heads; head += kWarps - 1) {
      const float* query = indexer.input + row * indexer.input_stride + head * indexer.key_size;
#pragma unroll 8
      for (int i = threadIdx.x % 32; i < indexer.key_size; i += 32) vectors[warp][i] = query[i];
      finish_vector(indexer, vectors[warp], indexer.query_norm, place.place, place.is_long,
                    indexer.queries + (row * indexer.heads + head) * indexer.keys.channels);
    }
    return;
  }
  const SegmentKeys keys(indexer, work, segment, vectors[warp]);
  const int offset = static_cast<int>(row) - segment.first_row;
  const int first_end = indexer.block_tokens() - 1 - keys.before(0);
  const bool stores = offset == 0 ? first_end < segment.rows : offset > first_end && keys.ends_block(offset);
  if (stores) keys.store(max(offset, first_end));
  if (offset > 0) return;
  const int lowest = segment.rows <= 1 + kMostDrafts ? 0 : segment.rows - 1;
  for (int own = segment.rows - 1; own >= lowest; --own) keys.save(own, segments.state_after(segment, own));
}

/// A warp holds the keys of 16 blocks, and takes a tile's rows eight at a time. Any order of the channels
/// will do if both operands have the same, so each lane feeds 16 bytes of a row.
template <int Channels>
__global__ void __launch_bounds__(32 * kWarps)
    score_kernel(const __grid_constant__ Indexer indexer, const __grid_constant__ IndexWork work,
                 BlockScores scores, int first_row) {
  let_next_start();
  const PrefillTile tile = work.tiles[blockIdx.y];
  const int lane = threadIdx.x % 32;
  const int begin = max(tile.first_row, first_row);
  const int end = min(tile.first_row + tile.rows, first_row + scores.rows);
  const int blocks = (tile.position + end - tile.first_row) / indexer.block_tokens();
  await_previous();
  if (begin >= end || blocks <= indexer.chosen) return;
  for (int first = (threadIdx.x / 32 * gridDim.x + blockIdx.x) * 16; first < blocks;
       first += kWarps * gridDim.x * 16) {
    uint4 keys[2][Channels / 32];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int64_t place =
          place_of_block(indexer, work, tile.table, min(first + 8 * half + lane / 4, blocks - 1));
      const auto* from = reinterpret_cast<const uint4*>(indexer.keys.data + place * Channels * 2) + lane % 4;
#pragma unroll
      for (int i = 0; i < Channels / 32; ++i) keys[half][i] = __ldcg(from + 4 * i);
    }
    for (int row = begin; row < end; row += 8) {
      const auto* query =
          reinterpret_cast<const uint4*>(indexer.queries +
                                         int64_t{min(row + lane / 4, end - 1)} * indexer.heads * Channels) +
          lane % 4;
      float totals[4] = {};
#pragma unroll 2
      for (int head = 0; head < indexer.heads; ++head, query += Channels / 8) {
        float sums[2][4] = {};
#pragma unroll
        for (int i = 0; i < Channels / 32; ++i) {
          const uint4 own = query[4 * i];
          multiply_add_f16(sums[0], {keys[0][i].x, keys[1][i].x, keys[0][i].y, keys[1][i].y}, own.x, own.y);
          multiply_add_f16(sums[1], {keys[0][i].z, keys[1][i].z, keys[0][i].w, keys[1][i].w}, own.z, own.w);
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) totals[i] += fmaxf(sums[0][i] + sums[1][i], 0);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int64_t own = row + lane % 4 * 2 + i % 2;
        if (own < end)
          scores.values[(own - first_row) * scores.stride + first + i / 2 * 8 + lane / 4] = totals[i];
      }
    }
  }
}

/// A thread's consecutive scores of a row. They are not negative, and so have the order of their bits.
class OwnScores {
 public:
  __device__ OwnScores(const float* row, int count) : row_(reinterpret_cast<const uint32_t*>(row)) {
    const int each = 4 * ceil_div(count, 4 * kChooserThreads);
    first_ = threadIdx.x * each;
    count_ = min(each, count - first_);
#pragma unroll
    for (int i = 0; i < kHeld; i += 4) {
      if (i < count_) reinterpret_cast<uint4&>(held_[i]) = *reinterpret_cast<const uint4*>(row_ + first_ + i);
    }
  }

  /// Calls `visit(score, block)`.
  template <class Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (i % 4 == 0 && i >= count_) return;
      if (i < count_) visit(held_[i], first_ + i);
    }
    for (int i = kHeld; i < count_; ++i) visit(row_[first_ + i], first_ + i);
  }

 private:
  static constexpr int kHeld = 36;  // in registers: enough for 128K tokens in blocks of 4

  const uint32_t* row_;
  int first_;
  int count_;
  alignas(16) uint32_t held_[kHeld];
};

/// The highest floor that `wanted` scores reach.
__device__ uint32_t floor_of_best(const OwnScores& scores, int wanted) {
  uint32_t floor = 0;
  for (uint32_t bit = 1U << 30; bit != 0; bit /= 2) {
    const uint32_t tried = floor | bit;
    int reaching = 0;
    scores.for_each([&](uint32_t score, int /*block*/) { reaching += score >= tried ? 1 : 0; });
    reaching = over_block(reaching, [](int x) { return __reduce_add_sync(kWholeWarp, x); });
    if (reaching >= wanted) floor = tried;
    if (reaching == wanted) break;  // No higher floor would take other blocks.
  }
  return floor;
}

/// A block takes a row.
__global__ void __launch_bounds__(kChooserThreads)
    choose_kernel(const __grid_constant__ Indexer indexer, const __grid_constant__ IndexWork work,
                  BlockScores scores, int first_row) {
  let_next_start();
  const DraftRow row = work.rows[first_row + blockIdx.x];
  const int blocks = (row.position + 1) / indexer.block_tokens();
  int32_t* output = indexer.output + int64_t{first_row + blockIdx.x} * (indexer.chosen + 1);
  const auto take = [&](int index, int block) {
    output[index] = place_of_block(indexer, work, row.table, block);
  };
  await_previous();
  if (row.position < 0) return;
  if (threadIdx.x == 0 && blocks * indexer.block_tokens() <= row.position)
    take(min(blocks, indexer.chosen), blocks);
  if (blocks <= indexer.chosen) {
    for (int block = threadIdx.x; block < blocks; block += kChooserThreads) take(block, block);
    return;
  }
  const OwnScores own(scores.values + int64_t{blockIdx.x} * scores.stride, blocks);
  const uint32_t floor = floor_of_best(own, indexer.chosen);
  uint64_t counts = 0;  // of those above the floor, and in the high half of those at it
  own.for_each([&](uint32_t score, int /*block*/) {
    counts += score > floor ? 1 : score == floor ? uint64_t{1} << 32 : 0;
  });
  uint64_t total = 0;
  const uint64_t before = sum_before(counts, total);
  const int tied_wanted = indexer.chosen - static_cast<int>(total & 0xffffffff);
  int tied = static_cast<int>(before >> 32);
  int index = static_cast<int>(before & 0xffffffff) + min(tied, tied_wanted);
  own.for_each([&](uint32_t score, int block) {
    if (score > floor || (score == floor && tied++ < tied_wanted)) output[index++] = block;
  });
  __syncthreads();
  for (int i = threadIdx.x; i < indexer.chosen; i += kChooserThreads) take(i, output[i]);
}

template <int Channels>
void launch_scores(const Queue& queue, const Indexer& indexer, const IndexWork& work,
                   const BlockScores& scores, int first_row) {
  const int sharers = std::min(ceil_div(4 * queue.multiprocessors, work.tile_count), queue.multiprocessors);
  launch<score_kernel<Channels>>(queue, dim3(sharers, work.tile_count), 32 * kWarps, 0, indexer, work, scores,
                                 first_row);
}

}  // namespace

void choose_blocks(const Queue& queue, const Indexer& indexer, const IndexWork& work,
                   const DeltaWork& segments, const BlockScores& scores, int rows) {
  launch<index_kernel>(queue, rows, 32 * kWarps, 0, indexer, work, segments);
  if (indexer.heads == 0) return;
  const int channels = indexer.keys.channels;
  const auto score = channels == 64    ? launch_scores<64>
                     : channels == 128 ? launch_scores<128>
                     : channels == 256 ? launch_scores<256>
                                       : launch_scores<512>;
  for (int first = 0; first < rows; first += scores.rows) {
    score(queue, indexer, work, scores, first);
    launch<choose_kernel>(queue, std::min(scores.rows, rows - first), kChooserThreads, 0, indexer, work,
                          scores, first);
  }
}

}  // namespace ingot::cuda
