#include "model/model.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "base/fail.hpp"
#include "model/encoders/encoders.hpp"
#include "model/families/families.hpp"
#include "model/layers/decoder.hpp"
#include "model/towers/towers.hpp"

namespace ingot {
namespace {

// Far above any real model. Within them, no size of weights, caches or states overflows, at any context.
constexpr int64_t kMaxParameters = int64_t{1} << 44;
constexpr int64_t kMaxKeysPerToken = 1 << 22;
constexpr int64_t kMaxStateValues = 1 << 30;

struct Family {
  std::string_view model_type;
  ModelSpec (*build)(const JsonField& config, Binder& binder);
  bool nested = false;  // see ModelDefinition
  Vision (*build_tower)(const TowerSource& source, const ModelSpec& decoder) = nullptr;
  DraftLayer (*build_draft)(const JsonField& config, Binder& binder) = nullptr;
};

constexpr std::array kFamilies = {
    Family{"llama", llama},
    Family{"mistral", mistral},
    Family{"mistral3", mistral3, true, pixtral_tower},
    Family{"ministral3", ministral3},
    Family{"phi3", phi3},
    Family{"idefics3", idefics3, true, idefics3_tower},
    Family{"smolvlm", idefics3, true, idefics3_tower},
    Family{"qwen2", qwen2},
    Family{"qwen3", qwen3},
    Family{"qwen3_moe", qwen3_moe},
    Family{"qwen3_vl", qwen3_vl, true, merging_tower},
    Family{"qwen3_vl_moe", qwen3_vl_moe, true, merging_tower},
    Family{"qwen3_next", qwen3_next, false, nullptr, qwen3_next_draft},
    Family{"qwen3_5", qwen3_5, true, merging_tower, qwen3_5_draft},
    Family{"qwen3_5_text", qwen3_5, true, nullptr, qwen3_5_draft},
    Family{"qwen3_5_moe", qwen3_5_moe, true, merging_tower, qwen3_5_moe_draft},
    Family{"qwen3_5_moe_text", qwen3_5_moe, true, nullptr, qwen3_5_moe_draft},
    Family{"qwen4_exp", qwen4_moe, true, merging_tower, qwen4_moe_draft},
    Family{"qwen4_exp_text", qwen4_moe, true, nullptr, qwen4_moe_draft},
    Family{"qwen4_moe", qwen4_moe, true, merging_tower, qwen4_moe_draft},
    Family{"qwen4_moe_text", qwen4_moe, true, nullptr, qwen4_moe_draft},
    Family{"gpt_oss", gpt_oss},
    Family{"deepseek_v3", deepseek, false, nullptr, deepseek_draft},
    Family{"glm4_moe", deepseek, false, nullptr, deepseek_draft},
    Family{"glm4_moe_lite", deepseek, false, nullptr, deepseek_draft},
    Family{"lfm2", lfm2},
    Family{"lfm2_moe", lfm2_moe},
    Family{"nemotron_h", nemotron_h},
    Family{"gemma3", gemma3, true, gemma3_tower},
    Family{"gemma3_text", gemma3},
    Family{"gemma4", gemma4, true, pooled_tower},
    Family{"gemma4_text", gemma4},
    Family{"gemma4_unified", gemma4_unified, true, unified_tower},
    Family{"gemma4_unified_text", gemma4_unified, true},
};

const Family& family_of(const JsonField& config) {
  const std::string type = config["model_type"].string();
  std::string known;
  for (const Family& family : kFamilies) {
    if (family.model_type == type) return family;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", family.model_type);
  }
  config.refuse(ErrorCode::unsupported, "model_type",
                "the supported families are " + known + ", " + kEncoderFamilies);
}

/// Text needs neither the towers for images and sound nor the layers that predict further tokens.
void ignore_other_parts(WeightSource& source) {
  for (const char* root : kOuterRoots) {
    for (const char* part : kVisionParts) source.ignore(fmt::format("{}{}.", root, part));
    for (const char* part : {"visual.", "audio_tower.", "embed_audio.", "mtp."}) {
      source.ignore(std::string(root) + part);
    }
  }
}

/// Sizes that are each within their own limit can still multiply to an absurd model.
void refuse_oversized(const ModelDefinition& model, const Checkpoint& checkpoint) {
  const auto check = [&](int64_t count, int64_t most, const char* things) {
    if (count <= most) return;
    fail(ErrorCode::unsupported, "{}: the model has {} {}, but the limit is {}", checkpoint.name(), count,
         things, most);
  };
  int64_t keys = 0;
  for (const KvCache& cache : model.plan.caches)
    keys += int64_t{cache.kv_heads} * cache.head_size + cache.index.key_size;
  int64_t values = 0;
  for (const RecurrentState& state : model.plan.states)
    values += state.matrix_values() + state.history_values();
  check(model.parameters, kMaxParameters, "parameters");
  check(keys, kMaxKeysPerToken, "key channels over all its layers");
  check(values, kMaxStateValues, "values of recurrent state");
}

/// Gives the model its tower, and what goes with that. If it throws, the model is as it was.
void add_tower(const Family& family, const Checkpoint& checkpoint, WeightSource& source,
               const ModelOptions& options, ModelDefinition& model) {
  const JsonField config = checkpoint.config();
  ModelSpec& spec = model.spec;
  checkpoint.check_tower();
  if (!config.enabled("vision_config")) fail(ErrorCode::unsupported, "it has no vision tower");
  if (family.build_tower == nullptr)
    fail(ErrorCode::unsupported, "the vision tower of {} is not supported", family.model_type);
  if (options.image_tokens == 0) fail(ErrorCode::unsupported, "it was loaded with 0 tokens for an image");
  std::optional<Binder> binder = Binder::of_tower(source);
  if (!binder)
    fail(ErrorCode::unsupported, "its weights lack the vision tower, which mlx-lm's conversions drop");
  Vision vision =
      family.build_tower({config, config["vision_config"].object(),
                          options.random_weights ? std::nullopt : std::optional(checkpoint.image_processor()),
                          *binder, options.image_tokens},
                         spec);
  refuse_unused(binder->unused(), checkpoint.name());

  spec.tower = std::move(vision.tower);
  for (Layer& layer : spec.layers) {
    auto* attention = std::get_if<SoftmaxAttention>(&layer.mixer);
    if (attention == nullptr) continue;
    attention->options.sees_image = vision.sight == Sight::all_layers ||
                                    (vision.sight == Sight::windowed_layers && attention->options.window > 0);
    if (vision.axis_pairs) interleave_axes(attention->options.rope, *vision.axis_pairs);
  }
  model.image_tokens = vision.tokens;
  model.image_rules = vision.rules;
  model.parameters += binder->parameters();
  model.tower_weights = binder->weights();
  model.other_tensors = source.not_handed_out();
}

/// Guesses change no result, so a draft layer in floats is quantized about as much as the decoder is.
QuantizeTo draft_format(const ModelDefinition& model, const ModelOptions& options) {
  if (options.quantize_bits != 0)
    return {options.quantize_bits, options.quantize_group, options.quantize_fp8};
  double bits = 0;  // for each parameter, with the scales
  for (const BoundWeight& bound : model.decoder_weights) {
    if (bound.weight)
      bits += 8.0 * bound.weight->rows() * static_cast<double>(bound.weight->stored_row_bytes());
  }
  bits /= static_cast<double>(model.parameters);
  return {bits < 6 ? 4 : bits < 12 ? 8 : 0, options.quantize_group};
}

/// Gives the model the checkpoint's draft layer, if it has one. If it throws, the model is as it was.
void add_draft(const Family& family, const Checkpoint& checkpoint, WeightSource& source,
               const ModelOptions& options, ModelDefinition& model) {
  const JsonField config = checkpoint.config();
  const JsonField text = text_config(config);
  if (options.random_weights && !text.enabled("mtp_num_hidden_layers") &&
      !text.enabled("num_nextn_predict_layers") && !text.enabled("num_mtp_layers"))
    return;
  const std::unique_ptr<WeightSource> apart = options.random_weights ? nullptr : checkpoint.draft_weights();
  std::optional<Binder> binder = Binder::of_draft(
      apart ? *apart : source, static_cast<int>(model.spec.layers.size()), draft_format(model, options));
  if (!binder) return;
  if (family.build_draft == nullptr) fail(ErrorCode::unsupported, "that of this family is not supported");
  DraftLayer draft = family.build_draft(config, *binder);
  // It rotates as the decoder does, which a tower may have given more axes.
  for (const Layer& layer : model.spec.layers) {
    if (const auto* attention = std::get_if<SoftmaxAttention>(&layer.mixer))
      std::get<SoftmaxAttention>(draft.layer.mixer).options.rope = attention->options.rope;
  }
  model.draft_layer = describe(draft.layer);
  model.spec.draft = std::move(draft);
}

/// Adds the `eos_token_id`s that `tokens` lacks. Those outside the vocabulary can never be generated.
void add_end_tokens(const JsonField& config, int vocabulary_size, std::vector<Token>& tokens) {
  constexpr size_t kMaxEndTokens = 1024;
  const std::vector<int64_t> ids = config.integers("eos_token_id").value_or(std::vector<int64_t>());
  if (ids.size() > kMaxEndTokens) {
    config.refuse(ErrorCode::bad_checkpoint, "eos_token_id",
                  fmt::format("it may list {} tokens", kMaxEndTokens));
  }
  for (const int64_t id : ids) {
    if (id >= 0 && id < vocabulary_size && std::find(tokens.begin(), tokens.end(), id) == tokens.end()) {
      tokens.push_back(static_cast<Token>(id));
    }
  }
}

}  // namespace

ModelDefinition open_model(const Checkpoint& checkpoint, const ModelOptions& options) {
  const JsonField config = checkpoint.config();
  if (is_encoder(checkpoint)) return open_encoder(checkpoint, options);
  const Family& family = family_of(config);
  const std::unique_ptr<WeightSource> source =
      options.random_weights ? make_random_source(config) : checkpoint.weights();
  Adapters adapters(options.adapters);
  Binder binder(*source, {options.quantize_bits, options.quantize_group, options.quantize_fp8}, family.nested,
                &adapters);
  const ModelSpec spec = family.build(config, binder);
  ModelDefinition model{.family = std::string(family.model_type),
                        .nested = family.nested,
                        .parameters = binder.parameters(),
                        .hidden_size = spec.embedding->columns(),
                        .vocabulary_size = spec.embedding->rows(),
                        .context_tokens = spec.context_tokens,
                        .tied_head = spec.head.weight == spec.embedding,
                        .spec = spec,
                        .decoder_weights = binder.weights(),
                        .other_tensors = source->not_handed_out(),
                        .stored_types = source->stored_types()};
  try {
    add_tower(family, checkpoint, *source, options, model);
  } catch (const Error& obstacle) {
    model.no_images = obstacle.what();
  }
  try {
    if (options.draft_layer) add_draft(family, checkpoint, *source, options, model);
  } catch (const Error& obstacle) {
    model.draft_layer = fmt::format("not used: {}", obstacle.what());
  }
  ignore_other_parts(*source);
  refuse_unused(source->unused(), checkpoint.name());
  model.plan = lower(model.spec);
  model.plan.adapters = static_cast<int>(options.adapters.size());
  model.adapters = adapters.check_applied(model.plan);
  refuse_oversized(model, checkpoint);
  for (const Layer& layer : model.spec.layers) model.layers.push_back(describe(layer));
  add_end_tokens(config, model.vocabulary_size, model.end_tokens);
  add_end_tokens(text_config(config), model.vocabulary_size, model.end_tokens);
  // Without that file, transformers looks for its keys in the config.
  const JsonField generation = checkpoint.generation_config().value_or(config);
  check_generation_config(generation);
  add_end_tokens(generation, model.vocabulary_size, model.end_tokens);
  model.sampling = read_sampling_defaults(generation, model.vocabulary_size, model.end_tokens);
  model.reply_defaults = read_reply_defaults(generation);
  return model;
}

std::optional<std::string> stored_type_of(const ModelDefinition& model, const Weight& matrix) {
  std::string name = matrix.name();
  std::ranges::replace(name, '*', '0');  // A stack of experts goes by its first.
  const auto found = model.stored_types.find(name);
  return found != model.stored_types.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace ingot
