#pragma once

#include <filesystem>
#include <string>

namespace ingot {

/// A LoRA adapter that is loaded beside its base model.
struct Adapter {
  std::string name;              ///< By which `GenerateOptions::adapter` picks it.
  std::filesystem::path folder;  ///< As peft or mlx-lm saves it.
  /// For benchmarks: if set, there is no folder, and the layers' projections get random updates of this rank.
  int random_rank = 0;
};

}  // namespace ingot
