#include "model/model.hpp"

#include <array>
#include <string_view>

#include "base/fail.hpp"
#include "model/families/families.hpp"
#include "model/generation_config.hpp"
#include "model/layers/decoder.hpp"
#include "model/towers/towers.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

// Far above any real model. Within them, no size of weights, caches or states overflows, at any context.
constexpr int64_t kMaxParameters = int64_t{1} << 44;
constexpr int64_t kMaxKeysPerToken = 1 << 22;
constexpr int64_t kMaxStateValues = 1 << 30;

struct Family {
  std::string_view model_type;
  ModelSpec (*build)(const JsonObject& config, Binder& binder);
  bool nested = false;  // see ModelDefinition
  Vision (*build_tower)(const TowerSource& source, const ModelSpec& decoder) = nullptr;
};

constexpr std::array kFamilies = {
    Family{"llama", llama},
    Family{"mistral", mistral},
    Family{"qwen2", qwen2},
    Family{"qwen3", qwen3},
    Family{"qwen3_moe", qwen3_moe},
    Family{"qwen3_vl", qwen3_vl, true, merging_tower},
    Family{"qwen3_vl_moe", qwen3_vl_moe, true, merging_tower},
    Family{"qwen3_next", qwen3_next},
    Family{"qwen3_5", qwen3_5, true, merging_tower},
    Family{"qwen3_5_text", qwen3_5, true},
    Family{"qwen3_5_moe", qwen3_5_moe, true, merging_tower},
    Family{"qwen3_5_moe_text", qwen3_5_moe, true},
    Family{"gpt_oss", gpt_oss},
    Family{"gemma4", gemma4, true, pooled_tower},
    Family{"gemma4_text", gemma4},
};

const Family& family_of(const JsonObject& config) {
  const std::string type = config.require("model_type", config.text("model_type"));
  std::string known;
  for (const Family& family : kFamilies) {
    if (family.model_type == type) return family;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", family.model_type);
  }
  config.refuse(ErrorCode::unsupported, "model_type", "the supported families are " + known);
}

/// Text needs neither the towers for images and sound nor the layers that predict further tokens.
void ignore_other_parts(WeightSource& source) {
  for (const char* root : kOuterRoots) {
    for (const char* part :
         {"visual.", "vision_tower.", "audio_tower.", "embed_vision.", "embed_audio.", "mtp."}) {
      source.ignore(std::string(root) + part);
    }
  }
}

/// A tensor that has no role would have had one where the model was trained.
void refuse_unused(std::vector<std::string> names, const fs::path& folder) {
  // Old versions of transformers saved the frequencies, which follow from the config.
  std::erase_if(names, [](const std::string& name) { return name.ends_with("rotary_emb.inv_freq"); });
  if (names.empty()) return;
  fail(ErrorCode::bad_checkpoint, "{}: tensor {}{} has no place in the model that config.json describes",
       folder.string(), printable(names[0]),
       names.size() > 1 ? fmt::format(" (and {} more)", names.size() - 1) : "");
}

/// Sizes that are each within their own limit can still multiply to an absurd model.
void refuse_oversized(const ModelDefinition& model, const fs::path& path) {
  const auto check = [&](int64_t count, int64_t most, const char* things) {
    if (count <= most) return;
    fail(ErrorCode::unsupported, "{}: the model has {} {}, but the limit is {}", path.string(), count, things,
         most);
  };
  int64_t keys = 0;
  for (const KvCache& cache : model.plan.caches) keys += int64_t{cache.kv_heads} * cache.head_size;
  int64_t values = 0;
  for (const RecurrentState& state : model.plan.states)
    values += state.matrix_values() + state.history_values();
  check(model.parameters, kMaxParameters, "parameters");
  check(keys, kMaxKeysPerToken, "key channels over all its layers");
  check(values, kMaxStateValues, "values of recurrent state");
}

/// Gives the decoder its tower, and the model what goes with that. If it throws, both are as they were.
void add_tower(const Family& family, const fs::path& path, const JsonObject& config, WeightSource& source,
               const ModelOptions& options, ModelSpec& spec, ModelDefinition& model) {
  if (family.build_tower == nullptr || !config.enabled("vision_config")) {
    fail(ErrorCode::unsupported, "it has no vision tower");
  }
  if (options.image_tokens == 0) fail(ErrorCode::unsupported, "it was loaded with 0 tokens for an image");
  std::optional<Binder> binder = Binder::of_tower(source);
  if (!binder)
    fail(ErrorCode::unsupported, "its weights lack the vision tower, which mlx-lm's conversions drop");
  Vision vision =
      family.build_tower({config, config.require("vision_config", config.object("vision_config")),
                          options.random_weights ? std::nullopt : std::optional(read_processor(path)),
                          *binder, options.image_tokens},
                         spec);
  refuse_unused(binder->unused(), path);

  spec.tower = std::move(vision.tower);
  for (Layer& layer : spec.layers) {
    auto* attention = std::get_if<SoftmaxAttention>(&layer.mixer);
    if (attention == nullptr) continue;
    attention->options.sees_image = vision.sees_image && attention->options.window > 0;
    if (vision.axis_pairs) interleave_axes(attention->options.rope, *vision.axis_pairs);
  }
  model.image_tokens = vision.tokens;
  model.image_rules = vision.rules;
  model.parameters += binder->parameters();
  model.weights.insert(model.weights.end(), binder->weights().begin(), binder->weights().end());
  model.other_tensors = source.not_handed_out();
}

}  // namespace

ModelDefinition open_model(const fs::path& path, const ModelOptions& options) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  const bool is_folder = fs::is_directory(status);
  if (fs::exists(status) && !is_folder && !options.random_weights) {
    fail(ErrorCode::invalid_argument, "{} is a file, but a model is a folder with a config.json",
         path.string());
  }
  const JsonObject config =
      JsonObject::read(is_folder || !options.random_weights ? path / "config.json" : path);
  const Family& family = family_of(config);
  const std::unique_ptr<WeightSource> source =
      options.random_weights ? make_random_source(config) : open_checkpoint(path, config);
  Binder binder(*source, {options.quantize_bits, options.quantize_group, options.quantize_fp8},
                family.nested);
  ModelSpec spec = family.build(config, binder);
  ModelDefinition model{.family = std::string(family.model_type),
                        .parameters = binder.parameters(),
                        .hidden_size = spec.embedding->columns(),
                        .vocabulary_size = spec.embedding->rows(),
                        .context_tokens = spec.context_tokens,
                        .weights = binder.weights(),
                        .other_tensors = source->not_handed_out(),
                        .nested = family.nested,
                        .mlx_settings = spec.mlx_settings,
                        .tied_head = spec.head.weight == spec.embedding,
                        .sampling = Sampling{.temperature = 0}};
  try {
    add_tower(family, path, config, *source, options, spec, model);
  } catch (const Error& obstacle) {
    model.no_images = obstacle.what();
  }
  ignore_other_parts(*source);
  refuse_unused(source->unused(), path);
  model.plan = lower(spec);
  refuse_oversized(model, path);
  for (const Layer& layer : spec.layers) model.layers.push_back(describe(layer));
  add_end_tokens(config, model.vocabulary_size, model.end_tokens);
  add_end_tokens(text_config(config), model.vocabulary_size, model.end_tokens);
  if (const fs::path file = path / "generation_config.json"; fs::exists(fs::symlink_status(file, error))) {
    const JsonObject generation_config = JsonObject::read(file);
    model.sampling = read_sampling(generation_config);
    add_end_tokens(generation_config, model.vocabulary_size, model.end_tokens);
  }
  return model;
}

}  // namespace ingot
