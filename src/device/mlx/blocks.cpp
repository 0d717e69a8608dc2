#include "device/mlx/blocks.hpp"

#include <algorithm>
#include <limits>

namespace ingot::mlx_device {
namespace {

/// The most rows whose scores, or whose gathered blocks, are held at once.
constexpr int kChoosingRows = 32;

/// Cuts chunks into pieces of up to `kChoosingRows`, each with the pages that it sees.
std::vector<Reader> pieces_of(const std::vector<Reader>& readers) {
  std::vector<Reader> pieces;
  for (const Reader& reader : readers) {
    for (int first = 0; first < reader.queries; first += kChoosingRows) {
      Reader& piece = pieces.emplace_back(reader);
      piece.queries = std::min(kChoosingRows, reader.queries - first);
      piece.keys = reader.segment->position + first + piece.queries;
      piece.pages = reader.pages.first(ceil_div(piece.keys, kPageTokens));
    }
  }
  return pieces;
}

}  // namespace

KvCache index_cache(const KvCache& cache) {
  const int width = cache.index.key_size / cache.index.tokens;
  return {.group = cache.group, .kv_heads = 1, .head_size = width, .latent = width};
}

BlockSums::BlockSums(const std::vector<Segment>& segments, int group, int tokens) {
  std::vector<int32_t> states_in{States::index_of(kFreshState)};
  std::vector<int32_t> ended(tokens);
  std::vector<int32_t> last_rows{0};
  std::vector<int32_t> places;
  std::vector<int32_t> saved;
  std::vector<int32_t> states_out;
  for (int i = 0; i < tokens; ++i) places.push_back(kNullPage * kPageTokens + i);
  const int states = static_cast<int>(segments.size()) + 1;
  int row = 0;
  for (const Segment& segment : segments) {
    for (int offset = 0; offset < segment.length; ++offset, ++row) {
      const int position = segment.position + offset;
      const int earlier = position % tokens;  // of its block's rows
      const auto add_terms = [&](std::vector<int32_t>& terms) {
        const size_t end = terms.size() + tokens;
        if (earlier > offset) terms.push_back(static_cast<int32_t>(states_in.size()));
        for (int back = std::min(earlier, offset); back >= 0; --back) terms.push_back(states + row - back);
        terms.resize(end, 0);
      };
      if (earlier == tokens - 1) {
        add_terms(ended);
        last_rows.push_back(row);
        const int start =
            segment.pages[group][position / kPageTokens] * kPageTokens + (position - earlier) % kPageTokens;
        for (int i = 0; i < tokens; ++i) places.push_back(start + i);
      }
      if (segment.state_at(offset) == kFreshState) continue;
      add_terms(saved);
      states_out.push_back(States::index_of(segment.state_at(offset)));
    }
    states_in.push_back(States::index_of(segment.state_in));
  }
  ended.insert(ended.end(), saved.begin(), saved.end());
  states_in_ = upload(states_in);
  terms_ = upload(ended, {static_cast<int>(ended.size()) / tokens, tokens});
  last_rows_ = upload(last_rows);
  places_ = upload(places);
  states_out_ = upload(states_out);
}

BlockSums::Ended BlockSums::advance(const mx::array& keys, const Places& places, int layer,
                                    States::Step& step) const {
  const int size = keys.shape(1);
  const mx::array own =
      places.all ? *places.all : mx::broadcast_to(mx::expand_dims(places.times, 1), {keys.shape(0), 3});
  const mx::array table = mx::concatenate({mx::take(step.before[layer][0], states_in_, 0),
                                           mx::concatenate({keys, mx::astype(own, mx::float32)}, 1)},
                                          0);
  const mx::array terms = mx::take(table, terms_, 0);
  const mx::array sums = mx::sum(narrow(terms, 2, 0, size), 1);
  const mx::array firsts = mx::squeeze(narrow(narrow(terms, 1, 0, 1), 2, size, 3), 1);

  const int ended = last_rows_.shape(0);
  const mx::array saved = narrow(mx::concatenate({sums, firsts}, 1), 0, ended, states_out_.shape(0));
  step.written[layer][0] = mx::scatter(step.written[layer][0], states_out_, mx::expand_dims(saved, 1), 0);

  Ended result{narrow(sums, 0, 0, ended), places};
  result.places.all = mx::astype(narrow(firsts, 0, 0, ended), mx::int32);
  result.places.times = mx::flatten(narrow(*result.places.all, 1, 0, 1));
  if (places.are_long) result.places.are_long = mx::take(*places.are_long, last_rows_, 0);
  return result;
}

int64_t ChoosingRows::scratch_bytes(const KvCache& cache, const BlockRules& rules, int rows) {
  if (!cache.index || rules.context_tokens / rules.tokens <= rules.chosen) return 0;
  const int64_t held = std::min(rows, kChoosingRows);
  const int64_t blocks = (rules.context_tokens + kPageTokens) / rules.tokens;
  const int64_t seen = (rules.chosen + int64_t{1}) * rules.tokens;
  // Index keys in 16 and 32 bits, two generations of each head's scores, and four of their sums and ranks.
  const int64_t scoring = blocks * (int64_t{6} * cache.index.key_size + held * (8 * rules.heads + 16));
  // Two gathers, which may be widened, and every row's blocks and mask.
  return scoring + 3 * held * seen * Pool::page_bytes(cache, false) / kPageTokens + rows * seen * 12;
}

ChoosingRows::ChoosingRows(const std::vector<Reader>& readers, const BlockRules& rules)
    : rules_(rules), rows_(rows_of(readers)) {
  const std::vector<Reader> pieces = pieces_of(readers);
  for (std::span<const Reader> rest = pieces; !rest.empty();) {
    int count = 1;
    for (int64_t keys = rest[0].keys; count < std::ssize(rest); ++count) {
      keys = std::max<int64_t>(keys, rest[count].keys);
      if (rest[count].queries != rest[0].queries || (count + 1) * rest[0].queries > kChoosingRows ||
          (count + 1) * keys > rules.context_tokens)
        break;
    }
    add_group(rest.first(count));
    rest = rest.subspan(count);
  }
  std::vector<int32_t> ends;
  std::vector<int32_t> own;
  for (const Reader& reader : readers) {
    for (int position = reader.segment->position; position < reader.keys; ++position) {
      ends.push_back(position + 1);
      own.push_back((reader.pages[position / kPageTokens] * kPageTokens + position % kPageTokens) /
                    rules.tokens);
    }
  }
  const auto rows = static_cast<int>(ends.size());
  const mx::array end = upload(ends, {rows, 1});
  own_ = upload(own, {rows, 1});
  wholes_ = mx::floor_divide(end, mx::array(rules.tokens));
  const mx::array in_wholes = wholes_ * rules.tokens;
  const mx::array mask = mx::concatenate(
      {mx::arange(rules.tokens) < end - in_wholes, mx::arange(rules.chosen * rules.tokens) < in_wholes}, 1);
  mask_ = mx::reshape(mask, {rows, 1, 1, -1});
}

void ChoosingRows::add_group(std::span<const Reader> pieces) {
  int width = ceil_div(rules_.chosen * rules_.tokens, kPageTokens);
  for (const Reader& piece : pieces) width = std::max(width, static_cast<int>(piece.pages.size()));
  std::vector<PageId> pages;
  for (const Reader& piece : pieces) {
    pages.insert(pages.end(), piece.pages.begin(), piece.pages.end());
    pages.insert(pages.end(), width - piece.pages.size(), kNullPage);
  }
  const auto sequences = static_cast<int>(pieces.size());
  const int first = groups_.empty() ? 0 : groups_.back().first + groups_.back().rows;
  groups_.push_back({first, sequences * pieces[0].queries, upload(pages, {sequences, width})});
}

mx::array ChoosingRows::choose(const mx::array& index_keys, const mx::array& queries) const {
  const int size = queries.shape(2);
  const int per_page = kPageTokens / rules_.tokens;
  const mx::array own = rows_.of(queries);
  Arrays chosen;
  for (const auto& [first, rows, pages] : groups_) {
    const int sequences = pages.shape(0);
    const mx::array by_page = mx::reshape(after(chosen, {index_keys})[0], {-1, per_page * size});
    const mx::array keys =
        mx::reshape(mx::astype(mx::take(by_page, pages, 0), mx::float32), {sequences, -1, size});
    const mx::array products =
        mx::matmul(mx::reshape(narrow(own, 0, first, rows), {sequences, -1, size}), mx::swapaxes(keys, 1, 2));
    const mx::array scores =
        mx::sum(mx::reshape(mx::maximum(products, mx::array(0.0F)), {rows, rules_.heads, -1}), 1);
    // The sort is stable, so ties go to the earlier block.
    const mx::array costs = mx::where(mx::arange(keys.shape(1)) < narrow(wholes_, 0, first, rows), -scores,
                                      mx::array(std::numeric_limits<float>::infinity()));
    const mx::array best = mx::reshape(narrow(mx::argsort(costs, 1), 1, 0, rules_.chosen), {sequences, -1});
    const mx::array in_pool = mx::flatten(mx::expand_dims(pages * per_page, 2) + mx::arange(per_page), 1, 2);
    chosen.push_back(mx::reshape(mx::take_along_axis(in_pool, best, 1), {rows, -1}));
  }
  return mx::concatenate({own_, mx::concatenate(std::move(chosen), 0)}, 1);
}

void ChoosingRows::attend(const Pool& pool, const Arrays& planes, const mx::array& queries,
                          const mx::array& blocks, const Scoring& scoring, Arrays& results) const {
  const mx::array own = mx::expand_dims(rows_.of(queries), 2);
  for (int first = 0; first < own.shape(0); first += kChoosingRows) {
    const auto some = [&](const mx::array& all) {
      return narrow(all, 0, first, std::min(kChoosingRows, own.shape(0) - first));
    };
    const Arrays entries = pool.read_blocks(after(results, planes), some(blocks), rules_.tokens);
    attend_in_blocks(mx::astype(some(own), entries[0].dtype()), entries[0], entries[1], some(mask_), scoring,
                     std::numeric_limits<int32_t>::max(), results);
  }
}

}  // namespace ingot::mlx_device
