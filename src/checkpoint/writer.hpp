// Writes a checkpoint as mlx-lm lays it out.
#pragma once

#include <cstdint>
#include <vector>

#include "checkpoint/staged_folder.hpp"
#include "checkpoint/weight.hpp"
#include "ingot/progress.hpp"

namespace ingot {

constexpr int64_t kShardBytes = int64_t{5} << 30;

struct WeightSet {
  std::vector<WeightPtr> matrices;
  std::vector<WeightPtr> vectors;  // of one row, stored with one dimension
};

/// Writes the safetensors shards and their index, a few rows at a time on every core.
void write_weights(const StagedFolder& folder, const WeightSet& weights, const Monitor& monitor,
                   int64_t shard_bytes = kShardBytes);

}  // namespace ingot
