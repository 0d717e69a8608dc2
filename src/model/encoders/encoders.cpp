#include "model/encoders/encoders.hpp"

#include "base/fail.hpp"
#include "checkpoint/folder/files.hpp"

namespace ingot {
namespace {

/// Moves the head's ops to the decoder's end, so that they run on all rows, and pools their results.
void pool_results(Plan& plan, Gathering gathering) {
  Graph& decoder = plan.decoder;
  Graph head = std::move(plan.head);
  std::vector<Value> moved(head.widths.size());  // each of the head's values, in the decoder
  for (size_t i = 0; i < head.inputs.size(); ++i) moved[head.inputs[i]] = decoder.outputs[i];
  for (Node& node : head.nodes) {
    for (Value& input : node.inputs) input = moved[input];
    decoder.widths.push_back(head.widths[node.output]);
    node.output = moved[node.output] = static_cast<Value>(decoder.widths.size() - 1);
    decoder.nodes.push_back(std::move(node));
  }
  decoder.outputs = {moved[head.outputs[0]]};
  plan.head = {.widths = {head.widths[head.outputs[0]]}, .inputs = {0}, .outputs = {0}};
  plan.gathering = gathering;
}

}  // namespace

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
  const Pooling pooling = model.encoder.value().settings.pooling;
  if (pooling == Pooling::mean) pool_results(model.plan, Gathering::mean);
  if (pooling == Pooling::max) pool_results(model.plan, Gathering::max);
  model.family = type;
  model.stored_types = source->stored_types();
  return model;
}

}  // namespace ingot
