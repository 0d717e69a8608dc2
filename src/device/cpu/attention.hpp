#pragma once

#include <vector>

#include "device/cpu/context.hpp"
#include "device/cpu/page_pools.hpp"

namespace ingot::cpu {

/// Where a row of a batch stands in its sequence.
struct RowPlace {
  const Segment* segment;
  int position;
  const ImageRun* image = nullptr;  // that it is part of

  int offset() const { return position - segment->position; }
};

/// Writes [cosines, sines][frequencies] for a row at this place.
void write_rotation(const Rope& rope, bool is_long, const Place& place, float* out);

/// Runs attention steps: first the threads store keys and values, then they share out tiles of queries.
class AttentionRunner {
 public:
  AttentionRunner(const Plan& plan, const CompileOptions& options, int threads, Arena& arena);

  /// Prepares for the rows of a batch, which `places` must outlive.
  void begin(const Context& context, const std::vector<RowPlace>& places);
  /// Applies RoPE to one head of a row.
  void rotate(const Context& context, int rope, int row, float* head) const;
  /// `blocks` come from `IndexRunner`, if the cache has an index.
  void run(const Context& context, const PagePools& pools, const step::Attention& attention, Rows qkv,
           Rows blocks, Rows out);

 private:
  class Layer;

  /// Consecutive rows of one segment.
  struct Tile {
    int first_row;
    int rows;
    int first_span;
    int spans;
    int64_t first_slot;  // if the keys are split: in `split_results_`, for [kv_heads][spans] slots
  };

  struct ThreadScratch {
    float* queries;
    KeyRange* visible;
    float* scores;
    float* span_results;
    float* merged;
    std::byte* values;  // of a latent cache, for each page of a span
  };

  std::vector<CacheGroup> groups_;
  std::vector<KvCache> caches_;
  std::vector<Rope> ropes_;
  std::vector<float*> rotations_;  // for each rope, [rows][cosines, sines][frequencies]
  std::vector<ThreadScratch> threads_;
  float* split_results_;
  int64_t split_floats_ = 0;
  const std::vector<RowPlace>* places_ = nullptr;
  std::vector<Tile> tiles_;
};

}  // namespace ingot::cpu
