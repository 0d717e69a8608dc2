#include "device/mlx/caches.hpp"

#include <algorithm>
#include <numeric>

namespace ingot::mlx_device {
namespace {

/// Gathering this much takes about as long as the graph nodes and kernel launches of one more call: an
/// estimate, from 100 GB/s and 20 microseconds.
constexpr int64_t kSliceBytes = 1 << 20;
/// Batched rows may gather this much at once even where one whole context is less.
constexpr int64_t kGatherBytes = 32 << 20;
/// The most scores in one call, for each row that a step may have. They are held in memory wherever attention
/// is not fused, as on the CPU.
constexpr int64_t kScoresPerRow = 1 << 16;

int64_t float_token_bytes(const KvCache& cache) {
  return Pool::page_bytes(cache, false) / kPageTokens;
}

/// The most tokens in the pages that one segment reads, and a little more.
int64_t reach_of(int window, const CompileOptions& options) {
  const int64_t context = options.context_tokens;
  return (window > 0 ? std::min(context, int64_t{window} + options.limits.rows) : context) + 2 * kPageTokens;
}

PassRules rules_of(const Plan& plan, const KvCache& cache, const CompileOptions& options) {
  const int window = plan.groups[cache.group].window;
  const int64_t reach = reach_of(window, options);
  const int64_t token_bytes = float_token_bytes(cache);
  const int64_t gathered = std::clamp(kGatherBytes / token_bytes, reach, reach * options.limits.segments);
  return {cache.group, window, static_cast<int>(kSliceBytes / token_bytes),
          static_cast<int>(std::min<int64_t>(gathered, kHidden))};
}

BlockRules block_rules_of(const Plan& plan, int cache, const CompileOptions& options) {
  for (const op::ChooseBlocks* choose : plan.ops<op::ChooseBlocks>()) {
    if (choose->cache == cache && choose->heads > 0)
      return {plan.caches[cache].index.tokens, choose->chosen, choose->heads, options.context_tokens};
  }
  return {};
}

Pool::Writes writes_of(const Batch& batch, int group) {
  std::vector<int32_t> places;
  for (const Segment& segment : batch.segments) {
    for (int position = segment.position; position < segment.position + segment.length; ++position) {
      places.push_back(segment.pages[group][position / kPageTokens] * kPageTokens + position % kPageTokens);
    }
  }
  std::vector<int32_t> from;
  std::vector<int32_t> to;
  for (const PageCopy& copy : batch.copies) {
    for (int token = 0; copy.group == group && token < kPageTokens; ++token) {
      from.push_back(copy.from * kPageTokens + token);
      to.push_back(copy.to * kPageTokens + token);
    }
  }
  if (from.empty()) return {upload(places)};
  return {upload(places), upload(from), upload(to)};
}

/// One more than the highest page that the batch names in a group.
int pages_named(const Batch& batch, int group) {
  PageId highest = kNullPage;
  for (const Segment& segment : batch.segments)
    highest = std::max(highest, std::ranges::max(segment.pages[group]));
  for (const PageCopy& copy : batch.copies) {
    if (copy.group == group) highest = std::max({highest, copy.from, copy.to});
  }
  return highest + 1;
}

/// `lasts` has the position of the last key that each query sees, and `positions` that of the query itself.
mx::array mask_of(const Pass& pass, const mx::array& keys, const mx::array& positions, const mx::array& lasts,
                  int window) {
  const mx::Shape column{pass.sequences, 1, -1, 1};
  const mx::array line = mx::reshape(keys, {pass.sequences, 1, 1, pass.count});
  const mx::array reached = line <= mx::reshape(lasts, column);
  return window == 0 ? reached : reached && line > mx::reshape(positions, column) - window;
}

/// For a chunk, whose keys are in order and end at its last row.
mx::array image_mask_of(const Pass& pass, const Segment& segment, const mx::array& positions, int window) {
  std::vector<int32_t> lasts(segment.length);
  std::iota(lasts.begin(), lasts.end(), segment.position);
  for (const ImageRun& run : segment.images)
    std::fill_n(lasts.begin() + run.offset, run.length, segment.position + run.offset + run.length - 1);
  const int end = segment.position + segment.length;
  return mask_of(pass, mx::arange(end - pass.count, end), positions, upload(lasts), window);
}

}  // namespace

int64_t Caches::scratch_bytes(const Plan& plan, const CompileOptions& options) {
  int64_t most = 0;
  for (const Node& node : plan.decoder.nodes) {
    const auto* attention = std::get_if<op::Attention>(&node.op);
    if (attention == nullptr) continue;
    const KvCache& cache = plan.caches[attention->cache];
    const PassRules rules = rules_of(plan, cache, options);
    const int64_t pairs = options.limits.rows * reach_of(rules.window, options);
    // A gather and its floats, three generations of 16-bit scores, and a mask with its two halves.
    const int64_t gathered = rules.gather_tokens * float_token_bytes(cache) * (options.int8_cache ? 2 : 1);
    const int64_t scores = 6 * std::min(pairs * attention->heads, options.limits.rows * kScoresPerRow);
    const int64_t masks = (rules.window > 0 ? 3 * pairs : 0) + (attention->sees_image ? 3 * pairs : 0);
    const int64_t paged = PagedRows::scratch_bytes(cache, attention->heads, options);
    const int64_t choosing = ChoosingRows::scratch_bytes(
        cache, block_rules_of(plan, attention->cache, options), options.limits.rows);
    most = std::max(most, gathered + scores + masks + paged + choosing);
  }
  return most;
}

Caches::Caches(const Plan& plan, const CompileOptions& options, const std::vector<int>& pages, mx::Dtype type,
               std::shared_ptr<PagedKernels> kernels)
    : most_scores_(options.limits.rows * kScoresPerRow),
      type_(type),
      int8_(options.int8_cache),
      kernels_(std::move(kernels)) {
  for (const KvCache& cache : plan.caches) {
    const BlockRules blocks = block_rules_of(plan, static_cast<int>(pools_.size()), options);
    const auto alike = [&](const Kind& kind) {
      const KvCache& other = plan.caches[kind.caches.front()];
      return other.group == cache.group && other.kv_heads == cache.kv_heads &&
             other.head_size == cache.head_size && other.latent == cache.latent && kind.blocks == blocks;
    };
    kind_of_.push_back(std::find_if(kinds_.begin(), kinds_.end(), alike) - kinds_.begin());
    if (kind_of_.back() == kinds_.size())
      kinds_.push_back({.rules = rules_of(plan, cache, options), .blocks = blocks});
    kinds_[kind_of_.back()].caches.push_back(static_cast<int>(pools_.size()));
    pools_.emplace_back(cache, pages[cache.group], type, options.int8_cache);
  }
  for (size_t i = 0; i < plan.caches.size(); ++i) {
    index_pool_of_.push_back(static_cast<int>(pools_.size()));
    const KvCache& cache = plan.caches[i];
    if (!cache.index) continue;
    kinds_[kind_of_[i]].index_pools.push_back(index_pool_of_.back());
    pools_.emplace_back(index_cache(cache), pages[cache.group], type, /*int8=*/false);
  }
}

void Caches::clear() {
  for (Pool& pool : pools_) pool.clear();
}

std::vector<CellPart> Caches::parts_of(int group, PageId page) {
  std::vector<CellPart> parts;
  for (const Kind& kind : kinds_) {
    if (kind.rules.group != group) continue;
    for (const int cache : kind.caches) pools_[cache].add_parts(page, parts);
    for (const int pool : kind.index_pools) pools_[pool].add_parts(page, parts);
  }
  return parts;
}

Caches::Step Caches::begin(const Batch& batch, const mx::array& positions) {
  Step step{.written = std::vector<Arrays>(pools_.size())};
  for (const Kind& kind : kinds_) {
    const int pages = pages_named(batch, kind.rules.group);
    for (const int cache : kind.caches) pools_[cache].reserve(pages);
    for (const int pool : kind.index_pools) pools_[pool].reserve(pages);
    step.layouts.push_back(lay_out(kind, batch, positions));
  }
  return step;
}

std::vector<Reader> Caches::take_paged(std::vector<Reader>& readers) const {
  const auto is_chunk = [](const Reader& reader) {
    return reader.queries > PagedRows::kMostQueries ||
           (reader.queries > 1 && !reader.segment->images.empty());
  };
  if (!kernels_) return {};
  const auto first = std::stable_partition(readers.begin(), readers.end(), is_chunk);
  // MLX's own kernel, which is tuned for each GPU, reads one run of float pages where it lies.
  if (readers.end() - first == 1 && !int8_ && first->consecutive()) return {};
  std::vector<Reader> paged(first, readers.end());
  readers.erase(first, readers.end());
  return paged;
}

Caches::Layout Caches::lay_out(const Kind& kind, const Batch& batch, const mx::array& positions) const {
  const Pool& pool = pools_[kind.caches.front()];
  Layout layout{writes_of(batch, kind.rules.group)};
  std::vector<int32_t> order(batch.tokens.size());
  int32_t place = 0;
  std::vector<Reader> readers = readers_of(batch.segments, kind.rules);
  if (kind.blocks.tokens > 0) {
    layout.sums.emplace(batch.segments, kind.rules.group, kind.blocks.tokens);
    // The others see every block, as without an index.
    const auto sees_all = [&](const Reader& reader) {
      return reader.keys / kind.blocks.tokens <= kind.blocks.chosen;
    };
    const auto first = std::stable_partition(readers.begin(), readers.end(), sees_all);
    const std::vector<Reader> choosing(first, readers.end());
    readers.erase(first, readers.end());
    for (const int32_t row : rows_of(choosing)) order[row] = place++;
    if (!choosing.empty()) layout.choosing.emplace(choosing, kind.blocks);
  }
  if (const std::vector<Reader> paged = take_paged(readers); !paged.empty()) {
    for (const int32_t row : rows_of(paged)) order[row] = place++;
    layout.paged.emplace(paged, kind.rules.window, pool);
  }
  std::vector<const Segment*> segments;  // of each row
  for (const Segment& segment : batch.segments) segments.insert(segments.end(), segment.length, &segment);
  for (Pass& pass : plan_passes(readers, kind.rules)) {
    for (const int32_t row : pass.rows) order[row] = place++;
    Call call{.rows = RowChoice(pass.rows)};
    if (!pass.in_place) call.page_indices = pool.page_indices(pass);
    const mx::array own = call.rows.of(positions);
    if (!pass.key_positions.empty())
      call.mask = mask_of(pass, upload(pass.key_positions), own, own, kind.rules.window);
    if (const Segment& segment = *segments[pass.rows[0]]; segment.length > 1 && !segment.images.empty())
      call.image_mask = image_mask_of(pass, segment, own, kind.rules.window);
    call.pass = std::move(pass);
    layout.calls.push_back(std::move(call));
  }
  layout.order.emplace(order);
  return layout;
}

void Caches::store(Step& step, int cache, const mx::array& entries) const {
  step.written[cache] = pools_[cache].write(entries, step.layouts[kind_of_[cache]].writes);
}

void Caches::store_index(Step& step, int cache, const mx::array& keys) const {
  const Layout& layout = step.layouts[kind_of_[cache]];
  const int index = index_pool_of_[cache];
  const mx::array& places = sums(step, cache).places();
  const mx::array entries = mx::reshape(mx::astype(keys, type_), {places.shape(0), 1, 1, 1, -1});
  step.written[index] =
      pools_[index].write(entries, {places, layout.writes.copy_from, layout.writes.copy_to});
}

mx::array Caches::choose(const Step& step, int cache, const mx::array& queries) const {
  const Layout& layout = step.layouts[kind_of_[cache]];
  return layout.choosing ? layout.choosing->choose(step.written[index_pool_of_[cache]][0], queries)
                         : queries;  // which nothing reads
}

mx::array Caches::attend(const Step& step, int cache, const mx::array& queries, const Scoring& scoring,
                         bool sees_image, const std::optional<mx::array>& blocks) const {
  const Pool& pool = pools_[cache];
  const Layout& layout = step.layouts[kind_of_[cache]];
  const Arrays& planes = step.written[cache];
  const int window = kinds_[kind_of_[cache]].rules.window;
  Arrays results;
  if (layout.choosing) layout.choosing->attend(pool, planes, queries, blocks.value(), scoring, results);
  if (layout.paged) results.push_back(layout.paged->attend(*kernels_, planes, queries, scoring));
  for (const Call& call : layout.calls) {
    // cuDNN takes about 70 ms to plan for strides that it has not seen, and a pool's change as it grows.
    const bool packs = on_cuda() && std::ssize(call.pass.rows) > call.pass.sequences;
    const bool copies = packs || call.page_indices || planes.size() > 1;
    Arrays entries = pool.read(copies ? after(results, planes) : planes, call.pass, call.page_indices);
    for (mx::array& side : entries) side = packs ? mx::contiguous(side) : side;
    const mx::array rows = mx::astype(call.rows.of(queries), entries[0].dtype());
    const bool ahead = sees_image && call.image_mask;
    attend_in_blocks(mx::swapaxes(mx::unflatten(rows, 0, {call.pass.sequences, -1}), 1, 2), entries[0],
                     entries[1], ahead ? call.image_mask : call.mask,
                     {scoring.scale, scoring.sinks, !ahead, window}, most_scores_, results);
  }
  return layout.order->of(mx::concatenate(results, 0));
}

void Caches::check_in_place(const Step& step) const {
  for (size_t cache = 0; cache < pools_.size(); ++cache) {
    if (!step.written[cache].empty()) pools_[cache].check_in_place(step.written[cache]);
  }
}

}  // namespace ingot::mlx_device
