#include "base/json.hpp"
#include "model/encoders/encoders.hpp"
#include "model/families/families.hpp"

namespace ingot {

ModelDefinition open_qwen3_embedding(const Checkpoint& checkpoint, WeightSource& source, QuantizeTo target) {
  const JsonField config = checkpoint.config();
  for (const char* key : {"auto_map", "use_sliding_window", "use_bidirectional_attention"}) {
    if (config.enabled(key))
      config.refuse(ErrorCode::unsupported, key, "only the plain decoder is supported");
  }
  if (!config.flag("is_causal").value_or(true))
    config.refuse(ErrorCode::unsupported, "is_causal", "only the plain decoder is supported");

  // A head is never run, and may not be stored. A tied one needs no tensor.
  Json tied = config.tree();
  tied["tie_word_embeddings"] = true;
  Binder binder = Binder::of_headless(source, target);
  const ModelSpec spec = qwen3(JsonField::parse(dump(tied), checkpoint.name() + "/config.json"), binder);
  const EncoderDefinition encoder{.settings = read_sentence_settings(checkpoint, spec.context_tokens),
                                  .width = spec.embedding->columns()};
  if (encoder.settings.scores_pairs)
    config.refuse(ErrorCode::unsupported, "architectures", "a decoder cannot rerank");

  ModelDefinition model{.parameters = binder.parameters(),
                        .hidden_size = encoder.width,
                        .vocabulary_size = spec.embedding->rows(),
                        .context_tokens = encoder.settings.most_tokens,
                        .plan = lower(spec),
                        .encoder = encoder};
  for (const Layer& layer : spec.layers) model.layers.push_back(describe(layer));
  // The last op gives the logits. What it reads is the result.
  Graph& head = model.plan.head;
  head.outputs = head.nodes.back().inputs;
  head.nodes.pop_back();
  head.widths.pop_back();
  return model;
}

}  // namespace ingot
