// What devices share to apply the updates of LoRA adapters.
#pragma once

#include <span>
#include <vector>

#include "checkpoint/views.hpp"
#include "plan/batch.hpp"
#include "plan/plan.hpp"

namespace ingot {

/// One adapter's `down` matrices for projections that share an input, one below the other and each once.
class JoinedDowns {
 public:
  /// Returns the first row that it has here.
  int add(const WeightPtr& down);
  int rank() const { return rank_; }
  /// In f32 if their types differ.
  WeightPtr weight() const;

 private:
  std::vector<PlacedWeight> downs_;
  int rank_ = 0;
};

/// The rows of a graph that have an adapter, sorted by it.
struct AdapterRows {
  struct Group {
    int adapter = 0;
    int first = 0;  // in `rows`
    int count = 0;
  };

  AdapterRows() = default;
  /// For the decoder.
  explicit AdapterRows(const Batch& batch);
  /// For the head, which has a row for each of these readouts of the batch.
  AdapterRows(const Batch& batch, std::span<const Readout> readouts);

  std::vector<int32_t> rows;
  std::vector<Group> groups;
};

}  // namespace ingot
