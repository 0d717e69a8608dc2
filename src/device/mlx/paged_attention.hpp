// The host's side of `kernels/`.
#pragma once

#include <map>
#include <string>

#include "device/mlx/attend.hpp"
#include "device/mlx/pool.hpp"
#include "plan/device.hpp"

namespace ingot::mlx_device {

/// What the kernels are compiled for.
struct PagedShape {
  int heads = 0;
  int kv_heads = 0;
  int size = 0;  // of a head

  /// The query heads of one warp. Their queries and sums fill 64 of its lanes' registers at most, unless one
  /// head alone needs more.
  int block() const;
  /// Of the results of `prepare`. Even without heads to store, there are entries.
  std::vector<mx::Shape> prepared(int rows) const {
    return {{rows, heads, size}, {rows, 2, std::max(kv_heads, 1), 1, size}};
  }
};

/// Launches the kernels. Their arguments are those of the functions of the same names.
class PagedKernels {
 public:
  virtual ~PagedKernels() = default;

  /// `inputs` are the rows, their times and the settings. Returns the queries and the entries.
  virtual Arrays prepare(const PagedShape& shape, const Arrays& inputs, mx::Dtype type) = 0;
  /// `inputs` are the queries, the entries, their scales and the table.
  virtual mx::array attend(const PagedShape& shape, const Arrays& inputs, float scale,
                           const mx::Shape& results, int threads) = 0;
  virtual mx::array merge(const PagedShape& shape, const mx::array& results, const mx::array& table,
                          const std::optional<mx::array>& sinks, mx::Dtype type) = 0;

  /// What `check_paged_kernels` has found for each case.
  std::map<std::string, std::string> verdicts;
};

/// Rows of a step that the kernels serve, in the layers of one kind.
class PagedRows {
 public:
  /// Of one segment. Each row reads its keys anew, so a longer one is better off as a chunk.
  static constexpr int kMostQueries = 8;

  static bool serves(int head_size) { return head_size % 32 == 0 && head_size <= 512; }
  static int64_t scratch_bytes(const KvCache& cache, int heads, const CompileOptions& options);

  PagedRows(const std::vector<Reader>& readers, int window, const Pool& pool);

  /// `queries` is [all rows of the step, heads, head_size]. Returns [these rows, heads * head_size].
  mx::array attend(PagedKernels& kernels, const Arrays& planes, const mx::array& queries,
                   const Scoring& scoring) const;

 private:
  PagedRows(const std::vector<int32_t>& rows, const std::vector<int32_t>& table);

  RowChoice rows_;
  int splits_;
  mx::array table_;
};

}  // namespace ingot::mlx_device
