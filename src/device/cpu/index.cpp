#include "device/cpu/index.hpp"

#include <array>
#include <bit>
#include <cstring>
#include <limits>

namespace ingot::cpu {
namespace {

/// The rows whose scores are held at once.
constexpr int kWaveRows = 32;
/// The queries that share one pass over the index keys, unless a single row has more.
constexpr int kIndexQueries = 16;

}  // namespace

/// One step on one batch.
class IndexRunner::Layer {
 public:
  Layer(IndexRunner& runner, const Context& context, const PagePools& pools, const step::ChooseBlocks& step,
        std::span<const RowPlace> places, Rows x, Rows out)
      : runner_(runner),
        context_(context),
        pools_(pools),
        step_(step),
        places_(places),
        cache_(runner.caches_[step.cache]),
        size_(cache_.index.key_size),
        padded_(round_up(size_, kBlock)),
        x_(x),
        out_(out) {}

  void store_keys(const StateSlots& slots, int first_row) const {
    const Segment& segment = *places_[first_row].segment;
    const int tokens = cache_.index.tokens;
    const float* before = slots.head(step_.state, segment.state_in, 0);
    std::array<float, kMaxHeadSize> sum;
    Place place{};
    std::copy_n(before, size_, sum.data());
    std::memcpy(&place, before + size_, sizeof place);
    for (int offset = 0; offset < segment.length; ++offset) {
      const int position = segment.position + offset;
      const float* key = x_[first_row + offset] + x_.width - size_;
      if (position % tokens == 0) {
        std::copy_n(key, size_, sum.data());
        place = segment.place(offset);
      } else {
        context_.kernels.combine(sum.data(), key, 1, 1, size_, sum.data());
      }
      if ((position + 1) % tokens == 0) store_key(segment, position / tokens, sum.data(), place);
      if (const StateId slot = segment.state_at(offset); slot != kFreshState) {
        float* after = std::copy_n(sum.data(), size_, slots.head(step_.state, slot, 0));
        std::memcpy(after, &place, sizeof place);
      }
    }
  }

  void choose_wave(int first, int count) const {
    cut_tasks(first, first + count);
    const std::vector<Task>& tasks = runner_.tasks_;
    if (!tasks.empty())
      context_.for_each_row(count, [&](int row, int /*thread*/) { load_queries(first + row); });
    context_.pool.run(static_cast<int>(tasks.size()), [&](int task, int thread) {
      score(tasks[task], runner_.threads_[thread].head_scores);
    });
    context_.pool.run(count,
                      [&](int row, int thread) { choose(first + row, runner_.threads_[thread].ranked); });
  }

 private:
  void store_key(const Segment& segment, int block, const float* sum, const Place& place) const {
    std::array<float, kMaxHeadSize> key;
    std::array<float, kMaxHeadSize> rotation;
    std::fill_n(key.data(), padded_, 0.0F);
    context_.kernels.combine(key.data(), sum, 1 / static_cast<float>(cache_.index.tokens), 1, size_,
                             key.data());
    context_.normalize(step_.key_norm, key.data(), size_, key.data());
    const Rope& rope = runner_.ropes_[step_.rope];
    const auto pairs = static_cast<int>(rope.frequencies.size());
    write_rotation(rope, segment.is_long, place, rotation.data());
    context_.kernels.rotate(rotation.data(), rotation.data() + pairs, pairs, key.data(), key.data() + pairs);
    std::byte* entry = pools_.index_key(step_.cache, cache_, segment, block);
    context_.kernels.narrow(key.data(), padded_, reinterpret_cast<uint16_t*>(entry));
  }

  int whole_blocks(int row) const { return (places_[row].position + 1) / cache_.index.tokens; }
  float* queries_of(int row) const {
    return runner_.queries_ + int64_t{row % kWaveRows} * step_.heads * padded_;
  }
  float* scores_of(int row) const { return runner_.scores_ + row % kWaveRows * runner_.most_blocks_; }

  /// Rows that take every block need no scores.
  void cut_tasks(int row, int end) const {
    runner_.tasks_.clear();
    while (row < end) {
      const int left = std::min(end - row, places_[row].segment->length - places_[row].offset());
      const int rows = std::clamp(kIndexQueries / step_.heads, 1, left);
      const int blocks = whole_blocks(row + rows - 1);
      for (int block = 0; block < blocks && blocks > step_.chosen; block += kSpanTokens)
        runner_.tasks_.push_back({row, rows, block});
      row += rows;
    }
  }

  void load_queries(int row) const {
    for (int64_t head = 0; head < step_.heads; ++head) {
      float* query = queries_of(row) + head * padded_;
      context_.normalize(step_.query_norm, x_[row] + head * size_, size_, query);
      runner_.attention_.rotate(context_, step_.rope, row, query);
      std::fill(query + size_, query + padded_, 0.0F);
    }
  }

  void score(const Task& task, float* head_scores) const {
    const Segment& segment = *places_[task.first_row].segment;
    const int count = std::min(whole_blocks(task.first_row + task.rows - 1) - task.first_block, kSpanTokens);
    std::array<const std::byte*, kSpanTokens + kEntriesAhead> keys;
    for (int i = 0; i < count; ++i)
      keys[i] = pools_.index_key(step_.cache, cache_, segment, task.first_block + i);
    std::fill_n(&keys[count], kEntriesAhead, keys[count - 1]);
    const Kernels& kernels = context_.kernels;
    kernels.score_entries({{keys.data(), count, padded_, false},
                           task.rows * step_.heads,
                           queries_of(task.first_row),
                           head_scores});
    for (int row = task.first_row; row < task.first_row + task.rows; ++row) {
      float* scores = scores_of(row) + task.first_block;
      std::fill_n(scores, count, 0.0F);
      for (int head = 0; head < step_.heads; ++head, head_scores += kScoreStride) {
        kernels.clamp(head_scores, 0, std::numeric_limits<float>::infinity(), count, head_scores);
        kernels.combine(scores, head_scores, 1, 1, count, scores);
      }
    }
  }

  /// No score is negative, so their bits rank as they do, and give NaN a rank too.
  void choose(int row, uint32_t* ranked) const {
    const int blocks = whole_blocks(row);
    float* out = out_[row];
    const auto take = [&](int32_t block) { *out++ = std::bit_cast<float>(block); };
    if (blocks <= step_.chosen) {
      for (int block = 0; block < blocks; ++block) take(block);
    } else {
      const float* scores = scores_of(row);
      std::memcpy(ranked, scores, blocks * sizeof(float));
      uint32_t* best = ranked + blocks - step_.chosen;
      std::nth_element(ranked, best, ranked + blocks);
      const uint32_t least = *best;
      auto ties = std::count(best, ranked + blocks, least);
      for (int block = 0; block < blocks; ++block) {
        const auto bits = std::bit_cast<uint32_t>(scores[block]);
        if (bits > least || (bits == least && ties-- > 0)) take(block);
      }
    }
    if ((places_[row].position + 1) % cache_.index.tokens != 0) take(blocks);
  }

  IndexRunner& runner_;
  const Context& context_;
  const PagePools& pools_;
  const step::ChooseBlocks& step_;
  std::span<const RowPlace> places_;
  KvCache cache_;
  int size_;
  int padded_;
  Rows x_;
  Rows out_;
};

IndexRunner::IndexRunner(const Plan& plan, const AttentionRunner& attention, const CompileOptions& options,
                         int threads, Arena& arena)
    : attention_(attention), caches_(plan.caches), ropes_(plan.ropes) {
  int64_t row_floats = 0;
  int64_t queries = 0;
  for (const op::ChooseBlocks* choose : plan.ops<op::ChooseBlocks>()) {
    const BlockIndex& index = caches_[choose->cache].index;
    most_blocks_ = std::max<int64_t>(most_blocks_, options.context_tokens / index.tokens);
    row_floats = std::max(row_floats, int64_t{choose->heads} * round_up(index.key_size, kBlock));
    queries = std::max<int64_t>({queries, choose->heads, kIndexQueries});
  }
  const int rows = std::min(kWaveRows, options.limits.rows);
  queries_ = arena.take<float>(rows * row_floats);
  scores_ = arena.take<float>(rows * most_blocks_);
  for (int thread = 0; thread < threads; ++thread)
    threads_.push_back({arena.take<float>(queries * kScoreStride), arena.take<uint32_t>(most_blocks_)});
}

void IndexRunner::run(const Context& context, const PagePools& pools, const StateSlots& slots,
                      const step::ChooseBlocks& choose, std::span<const RowPlace> places,
                      std::span<const int> first_rows, Rows x, Rows out) {
  const Layer layer(*this, context, pools, choose, places, x, out);
  context.pool.run(static_cast<int>(first_rows.size()),
                   [&](int segment, int /*thread*/) { layer.store_keys(slots, first_rows[segment]); });
  for (int first = 0; choose.heads > 0 && first < x.count; first += kWaveRows)
    layer.choose_wave(first, std::min(kWaveRows, x.count - first));
}

}  // namespace ingot::cpu
