#include "model/encoders/encoders.hpp"

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "checkpoint/folder/files.hpp"

namespace ingot {

bool is_encoder(const Checkpoint& checkpoint) {
  const std::string type = checkpoint.config()["model_type"].string();
  // Qwen3-Embedding's config is that of a chat model.
  if (type == "qwen3") return checkpoint.settings(kPoolingFileName).has_value();
  return type == "bert" || type == "roberta" || type == "xlm-roberta";
}

ModelDefinition open_encoder(const Checkpoint& checkpoint, const ModelOptions& options) {
  if (options.random_weights) fail(ErrorCode::unsupported, "an encoder cannot have random weights");
  const std::string type = checkpoint.config()["model_type"].string();
  const std::unique_ptr<WeightSource> source = checkpoint.weights();
  ModelDefinition model = (type == "qwen3" ? open_qwen3_embedding : open_bert)(
      checkpoint, *source, {options.quantize_bits, options.quantize_group, options.quantize_fp8});
  if (const std::vector<std::string> unused = source->unused(); !unused.empty()) {
    fail(ErrorCode::bad_checkpoint, "{}: tensor {} has no place in the encoder that its config describes",
         checkpoint.name(), printable(unused[0]));
  }
  model.family = type;
  model.stored_types = source->stored_types();
  return model;
}

}  // namespace ingot
