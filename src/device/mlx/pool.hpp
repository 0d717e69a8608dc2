#pragma once

#include "device/mlx/backend.hpp"
#include "device/mlx/cells.hpp"
#include "device/mlx/passes.hpp"
#include "plan/plan.hpp"

namespace ingot::mlx_device {

/// The keys and values of one layer, in planes of [2, kv_heads, tokens, width]: one of floats, or one of int8
/// codes and one of their scales. Consecutive pages are a slice that the attention kernels read as it lies. A
/// latent cache has only the first of the two sides.
///
/// The planes start empty and grow with use. Attention multiplies masked values by zero, so every value here
/// is finite, whoever wrote it.
class Pool {
 public:
  /// Indices along the planes' tokens.
  struct Writes {
    mx::array places;  // of the step's rows
    std::optional<mx::array> copy_from;
    std::optional<mx::array> copy_to;
  };

  static int64_t page_bytes(const KvCache& cache, bool int8);

  Pool(const KvCache& cache, int most_pages, mx::Dtype type, bool int8);

  /// Makes room for the pages below this one.
  void reserve(int pages);
  /// Gives its memory back.
  void clear();
  int kv_heads() const { return kv_heads_; }
  /// What the planes have room for.
  int pages() const { return planes_.back().shape(2) / kPageTokens; }
  /// Makes room for a page, and adds where it lies.
  void add_parts(PageId page, std::vector<CellPart>& parts);

  /// From two arrays of [rows, kv_heads, head_size] to one of [rows, 2, kv_heads, 1, head_size].
  static mx::array entries_of(const mx::array& keys, const mx::array& values, mx::Dtype type);
  /// The same for a cache whose values are the last `latent` channels of its keys.
  static mx::array entries_of(const mx::array& keys, int latent, mx::Dtype type);
  /// Returns the planes after the copies, and with `entries` stored.
  Arrays write(const mx::array& entries, const Writes& writes) const;
  /// Throws unless those planes, once scheduled, are the pool itself.
  void check_in_place(const Arrays& planes) const;

  /// What `read` gathers for a pass that is not in place.
  mx::array page_indices(const Pass& pass) const;
  /// The keys and the values of a pass, each [sequences, kv_heads, count, head_size].
  Arrays read(const Arrays& planes, const Pass& pass, const std::optional<mx::array>& indices) const;
  /// Likewise of [sequences, n] blocks of so many tokens, which count from the pool's start.
  Arrays read_blocks(const Arrays& planes, const mx::array& blocks, int tokens) const;

 private:
  /// From [sequences, n] runs of so many tokens to those of each side and head.
  mx::array indices_of(const mx::array& runs, int tokens) const;
  Arrays read(const Arrays& planes, const Pass& pass, const std::optional<mx::array>& indices,
              int run_tokens) const;

  int sides_;
  int kv_heads_;
  int latent_;
  int most_pages_;
  Arrays planes_;
};

}  // namespace ingot::mlx_device
