// A LoRA adapter's folder, as peft or mlx-lm saves it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "checkpoint/weight.hpp"

namespace ingot {

class CheckpointWatch;

/// It adds `scale * up * down` to a module's matrix.
struct StoredUpdate {
  std::string module;  // as the adapter names it
  WeightPtr down;      // [rank, in]
  WeightPtr up;        // [out, rank]
  float scale = 1;
  WeightPtr base;  // the matrix that it was trained on, if the adapter holds that too
};

struct StoredAdapter {
  std::string base;  // the model that its config says it was trained on, or empty
  std::vector<StoredUpdate> updates;
};

/// Reads the config and the tensors' headers. Any option or tensor but those of plain LoRA is refused.
StoredAdapter read_adapter(const std::filesystem::path& folder);

void add_adapter_files(const std::filesystem::path& folder, CheckpointWatch& watch);

}  // namespace ingot
