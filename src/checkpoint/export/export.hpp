// Makes a new checkpoint folder from another: rewritten weights and config, and the files that go with them.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "checkpoint/checkpoint.hpp"
#include "checkpoint/export/companions.hpp"
#include "checkpoint/export/writer.hpp"

namespace ingot {

struct ExportedModel {
  std::string config;  // JSON
  WeightSet weights;
  CopiedTensors copies;
  Omissions omissions;  // of tensors
};

/// Writes what `convert` makes of the checkpoint at `source`, with its companions. `target` appears whole or
/// not at all. `on_hub` is what the model has on the hub and `source` lacks, if the hub was meant.
void export_checkpoint(const std::filesystem::path& source, const std::filesystem::path& target,
                       const std::function<ExportedModel(const Checkpoint&)>& convert,
                       const std::optional<Omissions>& on_hub, const Monitor& monitor);

}  // namespace ingot
