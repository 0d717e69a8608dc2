// Writes a checkpoint as mlx-lm lays it out.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "checkpoint/export/staged_folder.hpp"
#include "checkpoint/tensor.hpp"
#include "checkpoint/weight.hpp"
#include "ingot/progress.hpp"

namespace ingot {

constexpr int64_t kShardBytes = int64_t{5} << 30;

/// A weight as a checkpoint names and shapes it.
struct NamedWeight {
  std::string name;  // ends in ".weight" if it is quantized
  Shape shape;       // of its values, whose rows are the last extent if it is quantized
  WeightPtr weight;
};

using WeightSet = std::vector<NamedWeight>;

/// Tensors of any type, to be copied byte for byte under these names.
struct CopiedTensors {
  Tensors in_shards;
  std::map<std::string, Tensors> in_side_files;  // by the name of a file that the index does not list
};

/// Writes the safetensors shards and their index, a few rows at a time on every core.
void write_weights(const StagedFolder& folder, const WeightSet& weights, const Monitor& monitor,
                   int64_t shard_bytes = kShardBytes, const CopiedTensors& copies = {});

}  // namespace ingot
