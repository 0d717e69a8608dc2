#include "model/encoders/encoders.hpp"

#include "base/fail.hpp"
#include "checkpoint/folder/files.hpp"

namespace ingot {

bool is_encoder(const Checkpoint& checkpoint) {
  const std::string type = checkpoint.config()["model_type"].string();
  // The configs of Qwen3-Embedding and Qwen3-Reranker are those of a chat model.
  if (type == "qwen3") return checkpoint.settings(kPoolingFileName) || is_cross_encoder(checkpoint);
  return type == "bert" || type == "roberta" || type == "xlm-roberta";
}

ModelDefinition open_encoder(const Checkpoint& checkpoint, const ModelOptions& options) {
  if (options.random_weights) fail(ErrorCode::unsupported, "an encoder cannot have random weights");
  if (!options.adapters.empty())
    fail(ErrorCode::unsupported, "adapter {}: a model that embeds or reranks takes no adapters",
         options.adapters[0].name);
  const std::string type = checkpoint.config()["model_type"].string();
  const std::unique_ptr<WeightSource> source = checkpoint.weights();
  ModelDefinition model = (type == "qwen3" ? open_qwen3_encoder : open_bert)(
      checkpoint, *source, {options.quantize_bits, options.quantize_group, options.quantize_fp8});
  refuse_unused(source->unused(), checkpoint.name());
  model.family = type;
  model.stored_types = source->stored_types();
  return model;
}

}  // namespace ingot
