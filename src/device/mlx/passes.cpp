#include "device/mlx/passes.hpp"

#include <algorithm>
#include <numeric>

#include "base/numbers.hpp"

namespace ingot::mlx_device {
namespace {

/// One row can read its pages in any order, and Metal's kernel skips the masked keys between them. A chunk
/// would lose the causal kernel, which saves it more than a gather costs.
bool reads_in_place(const Reader& reader) {
  return reader.queries == 1 ? reader.spanned_pages() <= 2 * std::ssize(reader.pages) : reader.consecutive();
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

Pass pass_of(std::span<const Reader> readers) {
  const Reader& front = readers.front();
  Pass pass{.sequences = static_cast<int>(readers.size()),
            .rows = rows_of(readers),
            .in_place = readers.size() == 1 && reads_in_place(front),
            .first = front.offset(),
            .count = front.keys};
  bool in_order = !pass.in_place || front.consecutive();
  size_t most_pages = 0;
  for (const Reader& reader : readers) {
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
    passes.push_back(pass_of(batch));
    rest = rest.subspan(count);
  }
}

}  // namespace

std::vector<Reader> readers_of(const std::vector<Segment>& segments, const PassRules& rules) {
  std::vector<Reader> readers;
  int row = 0;
  for (const Segment& segment : segments) {
    const int first_key = rules.window > 0 ? std::max(0, segment.position - rules.window + 1) : 0;
    const int end = segment.position + segment.length;
    const auto pages = std::span(segment.pages[rules.group]).first(ceil_div(end, kPageTokens));
    readers.push_back(
        {&segment, row, segment.length, first_key, end - first_key, pages.subspan(first_key / kPageTokens)});
    row += segment.length;
  }
  return readers;
}

std::vector<int32_t> rows_of(std::span<const Reader> readers) {
  std::vector<int32_t> rows;
  for (const Reader& reader : readers) {
    for (int i = 0; i < reader.queries; ++i) rows.push_back(reader.row + i);
  }
  return rows;
}

std::vector<Pass> plan_passes(const std::vector<Reader>& readers, const PassRules& rules) {
  std::vector<Pass> passes;
  std::vector<Reader> batched;
  for (const Reader& reader : readers) {
    if (reader.queries > 1 || (reader.keys >= rules.slice_tokens && reads_in_place(reader))) {
      passes.push_back(pass_of({&reader, 1}));
    } else {
      batched.push_back(reader);
    }
  }
  add_batches(batched, rules, passes);
  std::sort(passes.begin(), passes.end(), [](const Pass& a, const Pass& b) { return a.rows[0] < b.rows[0]; });
  return passes;
}

}  // namespace ingot::mlx_device
