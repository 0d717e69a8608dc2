// The one way into this folder: from a checkpoint to everything needed to run it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.hpp"
#include "ingot/sampling.hpp"
#include "model/adapters.hpp"
#include "model/binder.hpp"
#include "model/encoders/encoder.hpp"
#include "model/generation_config.hpp"
#include "model/spec.hpp"
#include "plan/plan.hpp"

namespace ingot {

struct ModelOptions {
  int quantize_bits = 0;        // to quantize float matrices as they are read; 0 to leave them
  bool random_weights = false;  // in place of the checkpoint's, which need not have any
  int quantize_group = 64;
  bool quantize_fp8 = false;        // with 8 bits
  std::optional<int> image_tokens;  // as in `LoadOptions`
  bool draft_layer = false;         // to bind the checkpoint's, if it has one
  std::vector<Adapter> adapters;
};

/// A model whose config and tensors were found consistent. Its weights keep their files open.
struct ModelDefinition {
  std::string family;   // the config's `model_type`
  bool nested = false;  // the family's decoder is the `language_model` of a multimodal model
  int64_t parameters = 0;
  int hidden_size = 0;
  int vocabulary_size = 0;
  int context_tokens = 0;
  bool tied_head = false;
  int image_tokens = 0;  // the most that one image takes; 0 if the plan has no tower
  ImageRules image_rules;
  std::string no_images;            // why it has none
  std::vector<std::string> layers;  // a description of each
  std::string draft_layer;          // a description, or why it is not used; empty if there is none
  ModelSpec spec;
  Plan plan;
  std::vector<BoundWeight> decoder_weights;
  std::vector<BoundWeight> tower_weights;
  Tensors other_tensors;  // those of the checkpoint that have no part in either, by their stored names
  std::map<std::string, std::string> stored_types;  // as `WeightSource` has them
  /// From the generation config. `temperature` is always set, and is 0 unless that asks for sampling. The
  /// rest is unset where it is silent.
  Sampling sampling;
  ReplyDefaults reply_defaults;
  /// Those of the config and the generation config, each once, all within the vocabulary.
  std::vector<Token> end_tokens;
  std::optional<EncoderDefinition> encoder;  // if it embeds or reranks, and does not generate
  std::vector<AppliedAdapter> adapters;
};

/// Reads configs and tensor headers, but no weights beyond single numbers and a few samples of a stored head
/// that should be tied. Refuses by name whatever it cannot run exactly, except that a model whose
/// tower it cannot run still takes text.
ModelDefinition open_model(const Checkpoint& checkpoint, const ModelOptions& options = {});

/// Such as "Q4_K" or "AWQ", for a matrix of the model that is read in another format than it is stored in.
std::optional<std::string> stored_type_of(const ModelDefinition& model, const Weight& matrix);

}  // namespace ingot
