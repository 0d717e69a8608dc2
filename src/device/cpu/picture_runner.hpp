#pragma once

#include <vector>

#include "device/cpu/values.hpp"

namespace ingot::cpu {

/// The scratch of one picture on its way through the tower, and the steps that know where its patches lie.
class PictureRunner {
 public:
  PictureRunner(const Routine& tower, const PatchGrid& grid, int threads, Arena&& arena);

  int64_t bytes() const { return bytes_; }
  int patches() const { return grid_.patches(); }
  const Values& values() const { return values_; }

  void run(const Context& context, const step::Patches& patches, const Picture& picture, Rows out) const;
  void run(const Context& context, const step::Locate& locate, Rows x, Rows out) const;
  /// First the threads lay out keys and values, then they share out tiles of queries.
  void run(const Context& context, const step::PatchAttention& attention, Rows qkv, Rows out) const;

 private:
  struct ThreadScratch {
    float* row;
    float* queries;
    float* results;
  };

  PatchGrid grid_;
  Values values_;
  float* head_keys_;  // for each head, as in `PatchQueries`
  float* head_values_;
  std::vector<ThreadScratch> threads_;
  int64_t bytes_;
};

}  // namespace ingot::cpu
