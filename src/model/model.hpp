// The one way into this folder: from a checkpoint to everything needed to run it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/export/writer.hpp"
#include "ingot/sampling.hpp"
#include "model/image_rules.hpp"
#include "plan/plan.hpp"

namespace ingot {

struct ModelOptions {
  int quantize_bits = 0;        // to quantize float matrices as they are read; 0 to leave them
  bool random_weights = false;  // the path is a config file, or a folder with a config.json
  int quantize_group = 64;
  bool quantize_fp8 = false;        // with 8 bits
  std::optional<int> image_tokens;  // as in `LoadOptions`
};

/// A model whose config and tensors were found consistent. Its weights keep their files open.
struct ModelDefinition {
  std::string family;  // the config's `model_type`
  int64_t parameters = 0;
  int hidden_size = 0;
  int vocabulary_size = 0;
  int context_tokens = 0;
  int image_tokens = 0;  // the most that one image takes; 0 if the plan has no tower
  ImageRules image_rules;
  std::string no_images;            // why it has none
  std::vector<std::string> layers;  // a description of each
  Plan plan;
  WeightSet weights;      // as mlx-lm stores them, and mlx-vlm the tower's
  Tensors other_tensors;  // those of the checkpoint that have no part in `weights`, by their stored names
  bool nested = false;    // mlx-lm wraps this family's decoder in a multimodal model
  std::map<std::string, std::string> mlx_settings;  // see ModelSpec
  bool tied_head = false;
  /// From generation_config.json. `temperature` is always set, and is 0 unless the file asks for sampling.
  /// The rest is unset where the file is silent.
  Sampling sampling;
  /// Those of config.json and generation_config.json, each once, all within the vocabulary.
  std::vector<Token> end_tokens;
};

/// Reads configs and tensor headers, but no weights beyond single numbers and a few samples of a stored head
/// that should be tied. Refuses by name whatever it cannot run exactly, except that a model whose
/// tower it cannot run still takes text.
ModelDefinition open_model(const std::filesystem::path& path, const ModelOptions& options = {});

}  // namespace ingot
