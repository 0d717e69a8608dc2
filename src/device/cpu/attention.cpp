#include "device/cpu/attention.hpp"

#include <array>
#include <bit>
#include <cmath>

namespace ingot::cpu {
namespace {

/// The queries that share one pass over a head's keys, unless a single row has more.
constexpr int kTileQueries = 48;
/// With fewer tasks a thread than this, each span of keys becomes a task.
constexpr int kTasksPerThread = 4;
/// The most rows, at the full context, whose keys are split at once.
constexpr int kSplitRows = 4;

/// The floats of one query's result: its weighted values, then a `SoftmaxState`.
int64_t result_stride(int head_size) {
  return round_up(head_size, kPanelWidth) + 16;
}

/// Adds the result of a later span to `merged`, whose total is 0 at first.
void merge(const float* span, int head_size, float* merged) {
  const int64_t at = round_up(head_size, kPanelWidth);
  const SoftmaxState added{span[at], span[at + 1]};
  const SoftmaxState before{merged[at], merged[at + 1]};
  if (added.total == 0) return;  // The query sees none of these keys.
  if (before.total == 0) {
    std::copy_n(span, at + 2, merged);
    return;
  }
  const float largest = std::max(before.largest, added.largest);
  const float old_share = std::exp(before.largest - largest);
  const float new_share = std::exp(added.largest - largest);
  for (int i = 0; i < head_size; ++i) merged[i] = merged[i] * old_share + span[i] * new_share;
  merged[at] = largest;
  merged[at + 1] = before.total * old_share + added.total * new_share;
}

}  // namespace

void write_rotation(const Rope& rope, bool is_long, const Place& place, float* out) {
  const size_t pairs = rope.frequencies.size();
  const std::vector<float>& frequencies = rope.frequencies_for(is_long);
  for (size_t i = 0; i < pairs; ++i) {
    const float angle = static_cast<float>(place[rope.axes.empty() ? 0 : rope.axes[i]]) * frequencies[i];
    out[i] = std::cos(angle) * rope.magnitude;
    out[i + pairs] = std::sin(angle) * rope.magnitude;
  }
}

/// One attention step on one batch. With chosen blocks, a tile is one row, whose keys are numbered as if the
/// other blocks did not exist.
class AttentionRunner::Layer {
 public:
  Layer(AttentionRunner& runner, const Context& context, const PagePools& pools, const step::Attention& step,
        Rows qkv, Rows blocks, Rows out)
      : runner_(runner),
        context_(context),
        pools_(pools),
        step_(step),
        places_(*runner.places_),
        cache_(runner.caches_[step.cache]),
        window_(runner.groups_[cache_.group].window),
        sharing_(step.heads / cache_.kv_heads),
        size_(cache_.head_size),
        stride_(result_stride(size_)),
        query_stride_(cache_.index ? round_up(size_, kBlock) : size_),
        qkv_(qkv),
        blocks_(blocks),
        out_(out) {}

  void store() const {
    const int chunks = ceil_div(qkv_.count, kPageTokens);
    context_.pool.run(cache_.kv_heads * chunks, [&](int task, int /*thread*/) {
      const int first = task / cache_.kv_heads * kPageTokens;
      for (int row = first; row < std::min(first + kPageTokens, qkv_.count); ++row)
        store(row, task % cache_.kv_heads);
    });
  }

  void attend() const {
    const int64_t slots = cut_tiles();
    const std::vector<Tile>& tiles = runner_.tiles_;
    const int count = static_cast<int>(tiles.size());
    const int tasks = count * cache_.kv_heads;
    const int threads = context_.pool.size();
    const bool split = threads > 1 && tasks < kTasksPerThread * threads && slots > tasks &&
                       count == qkv_.count && slots * sharing_ * stride_ <= runner_.split_floats_;
    if (split)
      context_.pool.run(static_cast<int>(slots), [&](int slot, int thread) { fill_slot(slot, thread); });
    // Threads take neighbouring tasks. With long texts those should share keys, and with short ones rows.
    const bool by_rows = slots == tasks;
    context_.pool.run(tasks, [&](int task, int thread) {
      attend_tile(tiles[by_rows ? task / cache_.kv_heads : task % count],
                  by_rows ? task % cache_.kv_heads : task / count, split, runner_.threads_[thread]);
    });
  }

 private:
  /// Applies the norm and RoPE to a query or a key.
  void prepare_head(int row, int head, const Norm& norm, float* out) const {
    context_.normalize(norm, qkv_[row] + head * size_, cache_.head_size, out);
    runner_.rotate(context_, step_.rope, row, out);
  }

  std::byte* cached(const Segment& segment, int position, int kv_head) const {
    return pools_.head(step_.cache, segment.pages[cache_.group][position / kPageTokens], kv_head);
  }

  void store(int row, int kv_head) const {
    std::array<float, kMaxHeadSize> key;
    std::array<float, kMaxHeadSize> value;
    prepare_head(row, step_.heads + kv_head, step_.key_norm, key.data());
    if (cache_.latent == 0) {
      context_.normalize(step_.value_norm, qkv_[row] + (step_.heads + cache_.kv_heads + kv_head) * size_,
                         cache_.head_size, value.data());
    } else {
      float* latent = &key[size_ - cache_.latent];
      context_.normalize(step_.value_norm, latent, cache_.latent, latent);
    }
    for (int64_t i = size_; i < round_up(size_, kBlock); ++i) key[i] = value[i] = 0;
    const RowPlace& place = places_[row];
    pools_.store(context_.kernels, cached(*place.segment, place.position, kv_head), cache_,
                 place.position % kPageTokens, key.data(), cache_.latent > 0 ? key.data() : value.data());
  }

  int first_key(int row) const { return window_ > 0 ? std::max(0, places_[row].position - window_ + 1) : 0; }

  /// Just past the last key that a row sees. It never falls from one row of a segment to the next.
  int end_key(int row) const {
    const RowPlace& place = places_[row];
    if (const int block = cache_.index.tokens; block > 0)
      return std::min((place.position + 1) / block, blocks_.width - 1) * block + (place.position + 1) % block;
    if (!step_.sees_image || place.image == nullptr) return place.position + 1;
    return place.segment->position + place.image->offset + place.image->length;
  }

  /// Returns the number of slots that splitting their keys would take.
  int64_t cut_tiles() const {
    runner_.tiles_.clear();
    int64_t slots = 0;
    for (int row = 0; row < qkv_.count;) {
      const RowPlace& place = places_[row];
      const int left = place.segment->position + place.segment->length - place.position;
      const int rows = cache_.index ? 1 : std::clamp(kTileQueries / sharing_, 1, left);
      const int first_span = first_key(row) / kSpanTokens;
      const int spans = ceil_div(end_key(row + rows - 1), kSpanTokens) - first_span;
      runner_.tiles_.push_back({row, rows, first_span, spans, slots});
      slots += int64_t{spans} * cache_.kv_heads;
      row += rows;
    }
    return slots;
  }

  void load_queries(const Tile& tile, int kv_head, const ThreadScratch& scratch) const {
    for (int q = 0; q < tile.rows * sharing_; ++q) {
      const RowPlace& place = places_[tile.first_row + q / sharing_];
      const float scale =
          step_.scale *
          (step_.growth.gain == 0 ? 1 : step_.growth.at(place.segment->place(place.offset())[0]));
      float* query = scratch.queries + q * query_stride_;
      prepare_head(tile.first_row + q / sharing_, kv_head * sharing_ + q % sharing_, step_.query_norm, query);
      for (int64_t i = 0; i < size_; ++i) query[i] *= scale;
      std::fill(query + size_, query + query_stride_, 0.0F);
    }
  }

  void attend_chosen(int row, int kv_head, int start, const ThreadScratch& scratch, float* out) const {
    const int block = cache_.index.tokens;
    const int count = std::min(end_key(row) - start, kSpanTokens);
    const int64_t bytes = PagePools::entry_bytes(cache_.head_size, pools_.int8());
    std::array<const std::byte*, kSpanTokens + kEntriesAhead> keys;
    for (int first = 0; first < count; first += block) {
      const int position = std::bit_cast<int32_t>(blocks_[row][(start + first) / block]) * block;
      const std::byte* key =
          cached(*places_[row].segment, position, kv_head) + position % kPageTokens * bytes;
      for (int i = 0; i < block; ++i) keys[first + i] = key + i * bytes;
    }
    std::fill_n(&keys[count], kEntriesAhead, keys[count - 1]);
    const Entries entries{keys.data(), count, static_cast<int>(query_stride_), pools_.int8()};
    context_.kernels.attend_entries(
        {EntryScores{entries, sharing_, scratch.queries, scratch.scores}, kPageTokens * bytes, out, stride_});
  }

  void attend_span(const Tile& tile, int kv_head, int span, const ThreadScratch& scratch, float* out) const {
    const int start = (tile.first_span + span) * kSpanTokens;
    if (cache_.index) return attend_chosen(tile.first_row, kv_head, start, scratch, out);
    const int count = tile.rows * sharing_;
    for (int q = 0; q < count; ++q) {
      const int row = tile.first_row + q / sharing_;
      scratch.visible[q] = {std::clamp(first_key(row) - start, 0, kSpanTokens),
                            std::clamp(end_key(row) - start, 0, kSpanTokens)};
    }
    const KeyRange keys{scratch.visible[0].first, scratch.visible[count - 1].end};
    std::array<const std::byte*, kSpanTokens / kPageTokens> pages{};
    std::array<const std::byte*, kSpanTokens / kPageTokens> values{};
    for (int page = keys.first / kPageTokens; page * kPageTokens < keys.end; ++page) {
      pages[page] = cached(*places_[tile.first_row].segment, start + page * kPageTokens, kv_head);
      values[page] =
          pools_.values(pages[page], cache_, scratch.values + page * PagePools::value_bytes(cache_));
    }
    context_.kernels.attend({.pages = pages.data(),
                             .values = values.data(),
                             .int8 = pools_.int8(),
                             .sides = cache_.sides(),
                             .head_size = cache_.head_size,
                             .keys = keys,
                             .count = count,
                             .queries = scratch.queries,
                             .visible = scratch.visible,
                             .scores = scratch.scores,
                             .out = out,
                             .out_stride = stride_});
  }

  float* slot_results(int64_t slot) const { return runner_.split_results_ + slot * sharing_ * stride_; }

  void fill_slot(int slot, int thread) const {
    const Tile& tile = *std::find_if(runner_.tiles_.rbegin(), runner_.tiles_.rend(),
                                     [&](const Tile& other) { return other.first_slot <= slot; });
    const auto index = static_cast<int>(slot - tile.first_slot);
    load_queries(tile, index / tile.spans, runner_.threads_[thread]);
    attend_span(tile, index / tile.spans, index % tile.spans, runner_.threads_[thread], slot_results(slot));
  }

  /// Merges the spans in order, whether it computes them itself or finds them in their slots.
  void attend_tile(const Tile& tile, int kv_head, bool split, const ThreadScratch& scratch) const {
    const int count = tile.rows * sharing_;
    const int64_t total_at = round_up(size_, kPanelWidth) + 1;
    if (split) {
      for (int q = 0; q < count; ++q) scratch.merged[q * stride_ + total_at] = 0;
    } else {
      load_queries(tile, kv_head, scratch);
      attend_span(tile, kv_head, 0, scratch, scratch.merged);  // Merging into nothing would only copy it.
    }
    for (int span = split ? 0 : 1; span < tile.spans; ++span) {
      float* results =
          split ? slot_results(tile.first_slot + int64_t{kv_head} * tile.spans + span) : scratch.span_results;
      if (!split) attend_span(tile, kv_head, span, scratch, results);
      for (int q = 0; q < count; ++q)
        merge(results + q * stride_, cache_.head_size, scratch.merged + q * stride_);
    }
    for (int q = 0; q < count; ++q)
      write_head(tile.first_row + q / sharing_, kv_head * sharing_ + q % sharing_,
                 scratch.merged + q * stride_);
  }

  void write_head(int row, int head, const float* merged) const {
    const int64_t at = round_up(size_, kPanelWidth);
    SoftmaxState state{merged[at], merged[at + 1]};
    if (step_.sinks != kNoVector)
      state.total += std::exp(context_.vectors[step_.sinks][head] - state.largest);
    const float factor = 1 / state.total;
    const int64_t width = cache_.value_size();
    float* out = out_[row] + head * width;
    for (int64_t i = 0; i < width; ++i) out[i] = merged[size_ - width + i] * factor;
    if (step_.gated) {
      const float* gates = qkv_[row] + qkv_.width - out_.width;
      context_.kernels.gate(Activation::sigmoid, gates + head * size_, out, cache_.head_size, out);
    }
  }

  AttentionRunner& runner_;
  const Context& context_;
  const PagePools& pools_;
  const step::Attention& step_;
  const std::vector<RowPlace>& places_;
  KvCache cache_;
  int window_;
  int sharing_;  // query heads for each cached one
  int64_t size_;
  int64_t stride_;
  int64_t query_stride_;
  Rows qkv_;
  Rows blocks_;
  Rows out_;
};

AttentionRunner::AttentionRunner(const Plan& plan, const CompileOptions& options, int threads, Arena& arena)
    : groups_(plan.groups), caches_(plan.caches), ropes_(plan.ropes) {
  for (const Rope& rope : ropes_) {
    rotations_.push_back(arena.take<float>(2 * std::ssize(rope.frequencies) * options.limits.rows));
  }
  int64_t queries = kTileQueries;
  int64_t stride = 0;
  int64_t row_floats = 0;
  int64_t value_bytes = 0;
  for (const op::Attention* attention : plan.ops<op::Attention>()) {
    const KvCache& cache = caches_[attention->cache];
    queries = std::max<int64_t>(queries, attention->heads / cache.kv_heads);
    stride = std::max(stride, result_stride(cache.head_size));
    value_bytes = std::max(value_bytes, kSpanTokens / kPageTokens * PagePools::value_bytes(cache));
    row_floats = std::max(row_floats, attention->heads * result_stride(cache.head_size));
  }
  for (int thread = 0; thread < threads; ++thread) {
    threads_.push_back({.queries = arena.take<float>(queries * stride),
                        .visible = arena.take<KeyRange>(queries),
                        .scores = arena.take<float>(queries * kScoreStride),
                        .span_results = arena.take<float>(queries * stride),
                        .merged = arena.take<float>(queries * stride),
                        .values = arena.take<std::byte>(value_bytes)});
  }
  if (threads > 1) {
    split_floats_ = std::min(kSplitRows, options.limits.segments) * row_floats *
                    ceil_div(int64_t{options.context_tokens}, kSpanTokens);
  }
  split_results_ = arena.take<float>(split_floats_);
}

void AttentionRunner::begin(const Context& context, const std::vector<RowPlace>& places) {
  places_ = &places;
  context.for_each_row(static_cast<int>(places.size()), [&](int row, int /*thread*/) {
    const Place place = places[row].segment->place(places[row].offset());
    for (size_t index = 0; index < ropes_.size(); ++index) {
      const Rope& rope = ropes_[index];
      write_rotation(rope, places[row].segment->is_long, place,
                     rotations_[index] + 2 * rope.frequencies.size() * row);
    }
  });
}

void AttentionRunner::rotate(const Context& context, int rope, int row, float* head) const {
  const auto pairs = std::ssize(ropes_[rope].frequencies);
  const float* cosines = rotations_[rope] + 2 * pairs * row;
  context.kernels.rotate(cosines, cosines + pairs, static_cast<int>(pairs), head, head + pairs);
}

void AttentionRunner::run(const Context& context, const PagePools& pools, const step::Attention& attention,
                          Rows qkv, Rows blocks, Rows out) {
  const Layer layer(*this, context, pools, attention, qkv, blocks, out);
  if (attention.stores) layer.store();
  if (attention.heads > 0) layer.attend();
}

}  // namespace ingot::cpu
