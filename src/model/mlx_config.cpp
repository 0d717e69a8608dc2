#include "model/mlx_config.hpp"

#include <algorithm>

#include "base/json.hpp"
#include "checkpoint/formats/stored_formats.hpp"

namespace ingot {
namespace {

using Json = SortedJson;

/// For families older than Qwen3.5, mlx-lm reads only the older spelling of the RoPE settings.
void respell_rope(Json& config) {
  Json rope = config.value("rope_parameters", Json());
  if (!rope.is_object() || rope.contains("full_attention") || !config.value("rope_scaling", Json()).empty())
    return;
  for (const char* key : {"rope_theta", "partial_rotary_factor"}) {
    if (rope[key].is_number()) config[key] = rope[key];
    rope.erase(key);
  }
  const Json type = rope.value("rope_type", rope.value("type", Json()));
  const bool plain = (type.is_null() || type == "default") && !rope.contains("mrope_section");
  config["rope_scaling"] = plain ? Json() : rope;
  config.erase("rope_parameters");
}

Json settings_of(const WeightFormat& format) {
  return {{"group_size", format.group}, {"bits", format.bits}, {"mode", mode_of(format.codec)}};
}

Json quantization_of(const WeightSet& weights, const KeptTensors& kept, QuantizeTo target) {
  const Json usual = settings_of({.bits = target.bits, .group = target.group});
  Json all = usual;
  for (const NamedWeight& named : weights) {
    const WeightFormat& format = named.weight->format();
    if (format.quantized() && settings_of(format) != usual) all[module_of(named.name)] = settings_of(format);
  }
  for (const auto& [module, format] : kept.formats) {
    if (settings_of(format) != usual) all[module] = settings_of(format);
  }
  return all;
}

bool has_vision_tower(const ModelDefinition& model, const KeptTensors& kept) {
  const Tensors& copies = kept.copies.in_shards;
  return model.plan.tower || std::any_of(copies.begin(), copies.end(), [](const auto& entry) {
           return entry.first.starts_with("vision_tower.");
         });
}

/// mlx-lm has no class for the text-only types of a nested family.
Json nest(const Json& config, const std::string& family) {
  Json whole = {{"model_type", family.substr(0, family.rfind("_text"))}, {"text_config", config}};
  for (const char* key : {"quantization", "quantization_config"}) whole["text_config"].erase(key);
  if (config.contains("eos_token_id")) whole["eos_token_id"] = config["eos_token_id"];
  return whole;
}

}  // namespace

std::string mlx_config(const JsonObject& original, const ModelDefinition& model, QuantizeTo target,
                       const KeptTensors& kept) {
  const bool has_text_config = original.is_object("text_config");
  Json config = model.nested && !has_text_config ? nest(original.json(), model.family) : original.json();
  Json& text = model.nested || has_text_config ? config["text_config"] : config;
  for (const auto& [key, value] : model.mlx_settings) text[key] = Json::parse(value);
  if (!model.nested || model.family.starts_with("qwen3_vl")) respell_rope(text);
  for (Json* level : {&config, &text}) {  // mlx-lm's defaults are not those of transformers.
    (*level)["tie_word_embeddings"] = model.tied_head;
    (*level)["vocab_size"] = model.vocabulary_size;
  }
  // mlx-vlm builds each tower that the config describes, and then wants its weights.
  if (!has_vision_tower(model, kept)) config.erase("vision_config");
  if (config.contains("audio_config") && !kept.has_audio_tower) config["audio_config"] = nullptr;
  config["quantization"] = quantization_of(model.weights, kept, target);
  config["quantization_config"] = config["quantization"];
  return config.dump(2) + "\n";
}

}  // namespace ingot
