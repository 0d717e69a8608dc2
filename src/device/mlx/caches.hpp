#pragma once

#include "device/mlx/attend.hpp"
#include "device/mlx/blocks.hpp"
#include "device/mlx/paged_attention.hpp"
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
    std::optional<PagedRows> paged;
    std::vector<Call> calls;
    std::optional<BlockSums> sums;  // if the layers have an index
    std::optional<ChoosingRows> choosing;
    std::optional<RowChoice> order;  // from the choosing rows, the paged ones and each call's to the batch's
  };

 public:
  /// One step's use of the caches.
  struct Step {
    std::vector<Layout> layouts;  // for each kind
    std::vector<Arrays> written;  // for each pool; the step must evaluate them
  };

  /// The most that the temporaries of attention take.
  static int64_t scratch_bytes(const Plan& plan, const CompileOptions& options);

  /// Without `kernels`, MLX's own attention serves all rows.
  Caches(const Plan& plan, const CompileOptions& options, const std::vector<int>& pages, mx::Dtype type,
         std::shared_ptr<PagedKernels> kernels);

  PagedKernels* kernels() const { return kernels_.get(); }
  /// Gives the pools' memory back.
  void clear();
  /// Grows the pools to hold a page, and says where it lies.
  std::vector<CellPart> parts_of(int group, PageId page);
  /// Grows the pools to hold the batch. `positions` has that of each row.
  Step begin(const Batch& batch, const mx::array& positions);
  void store(Step& step, int cache, const mx::array& entries) const;
  const BlockSums& sums(const Step& step, int cache) const {
    return step.layouts[kind_of_[cache]].sums.value();
  }
  /// Stores the index keys of the blocks that end in this step.
  void store_index(Step& step, int cache, const mx::array& keys) const;
  /// After that: what `attend` takes as `blocks`.
  mx::array choose(const Step& step, int cache, const mx::array& queries) const;
  /// From [rows, heads, head_size] to [rows, heads * head_size], once this step's entries are stored.
  mx::array attend(const Step& step, int cache, const mx::array& queries, const Scoring& scoring,
                   bool sees_image, const std::optional<mx::array>& blocks = std::nullopt) const;
  /// Throws unless the step, which has been scheduled, writes to the pools themselves.
  void check_in_place(const Step& step) const;

 private:
  /// Layers of one group and shape.
  struct Kind {
    PassRules rules;
    std::vector<int> caches;
    BlockRules blocks;
    std::vector<int> index_pools;
  };

  Layout lay_out(const Kind& kind, const Batch& batch, const mx::array& positions) const;
  /// Takes out of `readers` those that the paged kernel serves.
  std::vector<Reader> take_paged(std::vector<Reader>& readers) const;

  int64_t most_scores_;
  mx::Dtype type_;
  bool int8_;
  std::shared_ptr<PagedKernels> kernels_;
  std::vector<Pool> pools_;         // those of the caches, and then those of their index keys
  std::vector<int> index_pool_of_;  // for each cache
  std::vector<Kind> kinds_;
  std::vector<size_t> kind_of_;  // for each cache
};

}  // namespace ingot::mlx_device
