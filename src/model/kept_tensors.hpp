// Where a quantized copy puts the tensors that ingot does not run.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "checkpoint/json_object.hpp"
#include "model/model.hpp"

namespace ingot {

struct KeptTensors {
  CopiedTensors copies;
  std::map<std::string, WeightFormat> formats;  // of the modules among them that are quantized already
  bool has_audio_tower = false;
  std::vector<std::string> copies_of_embedding;  // a stored head that is tied, which is all that is not kept
};

/// Places `model.other_tensors`, whose types, shapes and values stay. Towers go into the shards under
/// mlx-vlm's names. The rest go into side files under their own. In a shard, mlx-lm would refuse them, or, up
/// to 0.31, take `mtp.*` for a sign that every norm of Qwen3.5 has yet to get its 1 added. Refuses a tower
/// that no loader could read from the copy.
KeptTensors keep_other_tensors(const JsonObject& config, const ModelDefinition& model);

}  // namespace ingot
