#include "device/mlx/passes.hpp"

#include <algorithm>
#include <numeric>
#include <span>

#include "base/numbers.hpp"

namespace ingot::mlx_device {
namespace {

/// The rows of a segment, and the keys that they see.
struct Reader {
  int row = 0;
  int queries = 0;
  int first_key = 0;
  int keys = 0;
  std::span<const PageId> pages;  // from that of `first_key`

  int offset() const { return first_key % kPageTokens; }
  PageId lowest_page() const { return *std::min_element(pages.begin(), pages.end()); }
  int spanned_pages() const { return *std::max_element(pages.begin(), pages.end()) - lowest_page() + 1; }
  bool consecutive() const {
    return std::is_sorted(pages.begin(), pages.end()) && spanned_pages() == std::ssize(pages);
  }
  /// One row can read its pages in any order, and Metal's kernel skips the masked keys between them. A chunk
  /// would lose the causal kernel, which saves it more than a gather costs.
  bool reads_in_place() const {
    return queries == 1 ? spanned_pages() <= 2 * std::ssize(pages) : consecutive();
  }
};

Reader reader_of(const Segment& segment, int row, const PassRules& rules) {
  const int first_key = rules.window > 0 ? std::max(0, segment.position - rules.window + 1) : 0;
  const int end = segment.position + segment.length;
  const auto pages = std::span(segment.pages[rules.group]).first(ceil_div(end, kPageTokens));
  return {row, segment.length, first_key, end - first_key, pages.subspan(first_key / kPageTokens)};
}

/// Finds the place of every key among the pass's pages, and trims the places that hold none.
void place_keys(std::span<const Reader> readers, Pass& pass) {
  const int width = static_cast<int>(pass.pages.size() / readers.size()) * kPageTokens;
  std::vector<int32_t> positions(readers.size() * width, kHidden);
  int first = width;
  int last = 0;
  for (size_t r = 0; r < readers.size(); ++r) {
    const Reader& reader = readers[r];
    for (int i = 0; i < reader.keys; ++i) {
      const int token = reader.offset() + i;
      const int page = token / kPageTokens;
      const int place = (pass.in_place ? reader.pages[page] - pass.pages.front() : page) * kPageTokens +
                        token % kPageTokens;
      positions[r * width + place] = reader.first_key + i;
      first = std::min(first, place);
      last = std::max(last, place);
    }
  }
  pass.first = first;
  pass.count = last - first + 1;
  for (auto row = positions.begin(); row != positions.end(); row += width) {
    pass.key_positions.insert(pass.key_positions.end(), row + first, row + last + 1);
  }
}

Pass pass_of(std::span<const Reader> readers, int window) {
  const Reader& front = readers.front();
  Pass pass{.sequences = static_cast<int>(readers.size()),
            .in_place = readers.size() == 1 && front.reads_in_place(),
            .first = front.offset(),
            .count = front.keys};
  bool in_order = (window == 0 || front.keys <= window) && (!pass.in_place || front.consecutive());
  size_t most_pages = 0;
  for (const Reader& reader : readers) {
    for (int i = 0; i < reader.queries; ++i) pass.rows.push_back(reader.row + i);
    in_order = in_order && reader.offset() == pass.first && reader.keys == pass.count;
    most_pages = std::max(most_pages, reader.pages.size());
  }
  if (pass.in_place) {
    pass.pages.resize(front.spanned_pages());
    std::iota(pass.pages.begin(), pass.pages.end(), front.lowest_page());
  } else {
    for (const Reader& reader : readers) {
      pass.pages.insert(pass.pages.end(), reader.pages.begin(), reader.pages.end());
      pass.pages.insert(pass.pages.end(), most_pages - reader.pages.size(), kNullPage);
    }
  }
  if (!in_order) place_keys(readers, pass);
  return pass;
}

/// Batches single rows, longest first, while their padding is cheap and the gather stays within bounds.
void add_batches(std::span<Reader> rest, const PassRules& rules, std::vector<Pass>& passes) {
  std::sort(rest.begin(), rest.end(), [](const Reader& a, const Reader& b) { return a.keys > b.keys; });
  while (!rest.empty()) {
    const int longest = rest.front().keys;
    const int shortest = std::min(longest / 2, longest - rules.slice_tokens);
    const size_t most = std::min<size_t>(rest.size(), rules.gather_tokens / (longest + 2 * kPageTokens));
    size_t count = 1;
    while (count < most && rest[count].keys >= shortest) ++count;
    const std::span<Reader> batch = rest.first(count);
    std::sort(batch.begin(), batch.end(), [](const Reader& a, const Reader& b) { return a.row < b.row; });
    passes.push_back(pass_of(batch, rules.window));
    rest = rest.subspan(count);
  }
}

}  // namespace

std::vector<Pass> plan_passes(const std::vector<Segment>& segments, const PassRules& rules) {
  std::vector<Pass> passes;
  std::vector<Reader> batched;
  int row = 0;
  for (const Segment& segment : segments) {
    const Reader reader = reader_of(segment, row, rules);
    if (reader.queries > 1 || (reader.keys >= rules.slice_tokens && reader.reads_in_place())) {
      passes.push_back(pass_of({&reader, 1}, rules.window));
    } else {
      batched.push_back(reader);
    }
    row += segment.length;
  }
  add_batches(batched, rules, passes);
  std::sort(passes.begin(), passes.end(), [](const Pass& a, const Pass& b) { return a.rows[0] < b.rows[0]; });
  return passes;
}

}  // namespace ingot::mlx_device
