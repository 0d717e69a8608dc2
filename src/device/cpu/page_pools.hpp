#pragma once

#include <vector>

#include "base/system.hpp"
#include "device/cpu/kernels.hpp"
#include "plan/device.hpp"

namespace ingot::cpu {

/// The keys and values of every layer, laid out as `AttentionSpan` says. All layers of a page lie together,
/// so it takes memory only once it is used, and one copy moves it.
///
/// A cache with a `BlockIndex` is read a few tokens at a time. So each of its heads is the `Entries` of a
/// page's keys and then those of its values, and the index keys follow the last head.
class PagePools {
 public:
  PagePools(const Plan& plan, bool int8, const std::vector<int>& pages);

  static std::vector<PageShape> shapes(const Plan& plan, bool int8);

  bool int8() const { return int8_; }
  std::byte* head(int cache, PageId page, int kv_head) const;
  std::byte* start(int group, PageId page) const {
    return pools_[group].data() + page * shapes_[group].bytes;
  }
  void copy(const PageCopy& copy) const;

  /// Stores one token of a head. `key` and `value` are padded with zeros to whole blocks.
  void store(const Kernels& kernels, std::byte* head, const KvCache& cache, int token, const float* key,
             const float* value) const;
  /// A head's values. A latent cache has none, so its keys are transposed into `scratch`, which has
  /// `value_bytes`.
  const std::byte* values(const std::byte* head, const KvCache& cache, std::byte* scratch) const;
  static int64_t value_bytes(const KvCache& cache);
  /// Of one of the `Entries` with so many channels.
  static int64_t entry_bytes(int size, bool int8);
  /// `block` counts from the sequence's start.
  std::byte* index_key(int cache, const KvCache& sizes, const Segment& segment, int block) const;

 private:
  struct Layer {
    int group;
    int64_t offset;  // in a page
    int64_t head_bytes;
  };

  bool int8_;
  std::vector<PageShape> shapes_;
  std::vector<LazyMemory> pools_;
  std::vector<Layer> layers_;
};

}  // namespace ingot::cpu
