#include <algorithm>
#include <functional>

#include "base/json.hpp"
#include "model/encoders/encoders.hpp"
#include "model/families/families.hpp"

namespace ingot {
namespace {

/// The one row of a head that gives the score. It is never quantized.
WeightPtr score_row(const WeightPtr& head, ScoreTokens tokens) {
  return computed(head->name(), 1, head->columns(), FloatType::f32, [=] {
    std::vector<float> yes(head->columns());
    std::vector<float> no(head->columns());
    read_floats(*head, tokens.yes, 1, yes.data());
    if (tokens.no) read_floats(*head, *tokens.no, 1, no.data());
    std::ranges::transform(yes, no, yes.begin(), std::minus());
    return yes;
  });
}

}  // namespace

ModelDefinition open_qwen3_encoder(const Checkpoint& checkpoint, WeightSource& source, QuantizeTo target) {
  const JsonField config = checkpoint.config();
  for (const char* key : {"auto_map", "use_sliding_window", "use_bidirectional_attention"}) {
    if (config.enabled(key))
      config.refuse(ErrorCode::unsupported, key, "only the plain decoder is supported");
  }
  if (!config.flag("is_causal").value_or(true))
    config.refuse(ErrorCode::unsupported, "is_causal", "only the plain decoder is supported");

  // A head that is not read may not be stored. A tied one needs no tensor.
  Json tied = config.tree();
  tied["tie_word_embeddings"] = true;
  Binder binder = Binder::of_headless(source, target);
  ModelSpec spec = qwen3(JsonField::parse(dump(tied), checkpoint.name() + "/config.json"), binder);
  EncoderDefinition encoder{
      .settings = read_sentence_settings(checkpoint, spec.context_tokens, /*is_decoder=*/true),
      .width = spec.embedding->columns()};
  if (const std::optional<ScoreTokens>& tokens = encoder.settings.score_tokens) {
    const bool is_tied = spec.head.weight == spec.embedding && config.enabled("tie_word_embeddings");
    const WeightPtr head = binder.stored_matrix(is_tied ? "model.embed_tokens.weight" : "lm_head.weight",
                                                {spec.embedding->rows(), encoder.width});
    spec.head = {score_row(head, *tokens)};
  } else if (encoder.settings.scores_pairs) {
    spec.head = binder.projection("score", {1, encoder.width}, {.role = Role::float_router});
    encoder.skipped_last_token = config.integer("pad_token_id", -1, INT32_MAX);
  }

  ModelDefinition model{.parameters = binder.parameters(),
                        .hidden_size = encoder.width,
                        .vocabulary_size = spec.embedding->rows(),
                        .context_tokens = encoder.settings.most_tokens,
                        .plan = lower(spec),
                        .encoder = encoder};
  for (const Layer& layer : spec.layers) model.layers.push_back(describe(layer));
  if (encoder.settings.scores_pairs) return model;
  // The last op gives the logits. What it reads is the result.
  Graph& head = model.plan.head;
  head.outputs = head.nodes.back().inputs;
  head.nodes.pop_back();
  head.widths.pop_back();
  return model;
}

}  // namespace ingot
