#include "device/mlx/paged_attention.hpp"

#include <algorithm>

namespace ingot::mlx_device {
namespace {

/// Keys are split until the rows' key heads make about this many tasks, which fills the largest GPUs.
constexpr int kWantedTasks = 1024;
/// One thread merges a channel's splits in turn.
constexpr int kMostSplits = 64;
// As in the kernel.
constexpr int kSplitsField = 1;
constexpr int kRowFields = 3;
constexpr int kSplitFields = 2;

int most_splits(int rows, int kv_heads) {
  return std::clamp(kWantedTasks / rows / kv_heads, 1, kMostSplits);
}

/// As the kernel describes it.
std::vector<int32_t> table_of(const std::vector<Reader>& readers, int window, const Pool& pool) {
  int rows = 0;
  int most_pages = 0;
  for (const Reader& reader : readers) {
    rows += reader.queries;
    most_pages = std::max(most_pages, static_cast<int>(reader.pages.size()));
  }
  const int split_pages = ceil_div(most_pages, most_splits(rows, pool.kv_heads()));
  const int splits = ceil_div(most_pages, split_pages);

  std::vector<int32_t> table{rows, splits, split_pages, pool.pages() * kPageTokens};
  auto next_page = static_cast<int32_t>(table.size()) + kRowFields * rows;
  for (const Reader& reader : readers) {
    for (int i = 0; i < reader.queries; ++i) {
      const int end = reader.segment->position + i + 1;
      const int first_key = window > 0 ? std::max(0, end - window) : 0;
      table.insert(table.end(), {first_key, end, next_page - reader.first_key / kPageTokens});
    }
    next_page += static_cast<int32_t>(reader.pages.size());
  }
  for (const Reader& reader : readers) table.insert(table.end(), reader.pages.begin(), reader.pages.end());
  return table;
}

}  // namespace

int PagedShape::block() const {
  const int sharers = heads / kv_heads;
  return ceil_div(sharers, ceil_div(sharers, std::clamp(256 / size, 1, 4)));
}

int64_t PagedRows::scratch_bytes(const KvCache& cache, int heads, const CompileOptions& options) {
  if (!on_gpu()) return 0;
  const int rows = std::min(options.limits.rows, options.limits.segments * kMostQueries);
  const int64_t row_splits = std::max(rows, kWantedTasks / cache.kv_heads);
  return row_splits * heads * (cache.head_size + kSplitFields) * int64_t{sizeof(float)};
}

PagedRows::PagedRows(const std::vector<Reader>& readers, int window, const Pool& pool)
    : PagedRows(rows_of(readers), table_of(readers, window, pool)) {}

PagedRows::PagedRows(const std::vector<int32_t>& rows, const std::vector<int32_t>& table)
    : rows_(rows), splits_(table[kSplitsField]), table_(upload(table)) {}

mx::array PagedRows::attend(PagedKernels& kernels, const Arrays& planes, const mx::array& queries,
                            const Scoring& scoring) const {
  const mx::Dtype type = planes.back().dtype();
  const mx::array own = mx::astype(rows_.of(queries), type);
  const int rows = own.shape(0);
  const PagedShape shape{own.shape(1), planes[0].shape(1), own.shape(2)};
  const int warps = rows * splits_ * shape.kv_heads * ceil_div(shape.heads / shape.kv_heads, shape.block());
  // A float pool stands in for the scales that it lacks.
  const mx::array results =
      kernels.attend(shape, {own, planes[0], planes.back(), table_}, scoring.scale,
                     {rows, shape.heads, splits_, shape.size + kSplitFields}, 32 * warps);
  return kernels.merge(shape, results, table_, scoring.sinks, type);
}

}  // namespace ingot::mlx_device
