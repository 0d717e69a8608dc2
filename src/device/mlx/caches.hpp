#pragma once

#include "device/mlx/attend.hpp"
#include "device/mlx/pool.hpp"
#include "plan/device.hpp"

namespace ingot::mlx_device {

/// The pools of a plan, and attention over them.
class Caches {
  /// A pass with its arrays.
  struct Call {
    Pass pass;
    RowChoice rows;
    std::optional<mx::array> page_indices;
    std::optional<mx::array> mask;        // [sequences, 1, queries, keys]
    std::optional<mx::array> image_mask;  // for layers that see whole images, if the rows have any
  };
  /// What one step does in the layers of one kind.
  struct Layout {
    Pool::Writes writes;
    std::vector<Call> calls;
    std::optional<RowChoice> order;  // from the rows of the calls in turn to those of the batch
  };

 public:
  /// One step's use of the caches.
  struct Step {
    std::vector<Layout> layouts;  // for each kind
    std::vector<Arrays> written;  // for each pool; the step must evaluate them
  };

  /// The most that the temporaries of attention take.
  static int64_t scratch_bytes(const Plan& plan, const CompileOptions& options);

  Caches(const Plan& plan, const CompileOptions& options, const std::vector<int>& pages, mx::Dtype type);

  /// `positions` has that of each row.
  Step begin(const Batch& batch, const mx::array& positions);
  /// Both are [rows, kv_heads, head_size].
  void store(Step& step, int cache, const mx::array& keys, const mx::array& values) const;
  /// From [rows, heads, head_size] to [rows, heads * head_size], once this step's entries are stored.
  mx::array attend(const Step& step, int cache, const mx::array& queries, const Scoring& scoring,
                   bool sees_image) const;
  /// Throws unless the step, which has been scheduled, writes to the pools themselves.
  void check_in_place(const Step& step) const;

 private:
  /// Layers of one group and shape.
  struct Kind {
    PassRules rules;
    std::vector<int> caches;
    std::vector<bool> cleared;  // for each page
  };

  Layout lay_out(Kind& kind, const Batch& batch, const mx::array& positions);
  void clear_once(Kind& kind, PageId page);

  int64_t most_scores_;
  std::vector<Pool> pools_;
  std::vector<Kind> kinds_;
  std::vector<size_t> kind_of_;  // for each pool
};

}  // namespace ingot::mlx_device
