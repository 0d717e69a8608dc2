#include "model/export/mlx_layout.hpp"

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <map>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "base/json.hpp"
#include "checkpoint/folder/files.hpp"
#include "checkpoint/formats/stored_formats.hpp"
#include "model/layers/decoder.hpp"

namespace ingot {
namespace {

enum class Part : uint8_t { vision_tower, audio_tower, prediction_layers, head, hashing, other };

/// The part of the model that a tensor belongs to, and mlx-vlm's name for it if that is a tower or
/// the hashing of n-grams.
std::pair<Part, std::string> identify(const std::string& stored) {
  if (const size_t layer = stored.find("layers.");
      layer < stored.size() && stored.find(".ple_embedding.") < stored.size())
    return {Part::hashing, "language_model.model." + stored.substr(layer)};
  for (const std::string root : kOuterRoots) {
    if (!stored.starts_with(root)) continue;
    const std::string name = stored.substr(root.size());
    const std::string first = name.substr(0, name.find('.'));
    if (first == "visual") return {Part::vision_tower, "vision_tower" + name.substr(first.size())};
    if (std::ranges::count(kVisionParts, first) > 0) return {Part::vision_tower, name};
    if (first == "audio_tower" || first == "embed_audio") return {Part::audio_tower, name};
    if (first == "mtp") return {Part::prediction_layers, stored};
    if (first == "lm_head") return {Part::head, stored};
  }
  return {Part::other, stored};
}

[[noreturn]] void refuse_tower(Part part, const std::string& stored, const char* reason) {
  fail(ErrorCode::unsupported, "the copy would lose the {} tower: its tensor {} {}",
       part == Part::vision_tower ? "vision" : "audio", printable(stored), reason);
}

bool is_idefics3(const ModelDefinition& model) {
  return model.family == "idefics3" || model.family == "smolvlm";
}

std::string mlx_name(const ModelDefinition& model, std::string_view bound) {
  constexpr std::string_view kInner = "model.";  // mlx-vlm's Idefics3 lacks this level.
  if (is_idefics3(model) && bound.starts_with(kInner)) bound.remove_prefix(kInner.size());
  return fmt::format("{}{}", model.nested ? "language_model." : "", bound);
}

Json settings_of(const WeightFormat& format) {
  return {{"group_size", format.group}, {"bits", format.bits}, {"mode", mode_of(format.codec)}};
}

/// Lists the module of `tensor` in the config's `quantization`, if it is quantized otherwise than that says.
void note_format(const std::string& tensor, const WeightFormat& format,
                 std::map<std::string, Json>& quantization) {
  const bool usual =
      format.affine() && quantization["bits"] == format.bits && quantization["group_size"] == format.group;
  if (format.quantized() && !usual) quantization[module_of(tensor)] = settings_of(format);
}

/// Places `model.other_tensors`, whose types, shapes and values stay. Towers go into the shards under
/// mlx-vlm's names. The rest go into side files under their own. In a shard, mlx-lm would refuse them, or, up
/// to 0.31, take `mtp.*` for a sign that every norm of Qwen3.5 has yet to get its 1 added.
void keep_other_tensors(const JsonField& config, const ModelDefinition& model, ExportedModel& exported,
                        std::map<std::string, Json>& quantization) {
  const StoredFormats formats(config);
  CopiedTensors& copies = exported.copies;
  for (const auto& [stored, tensor] : model.other_tensors) {
    const auto [part, tower_name] = identify(stored);
    if (part == Part::head && model.tied_head) {
      exported.omissions["a copy of the embedding"].insert(stored);
      continue;
    }
    const bool in_shards = part == Part::vision_tower || part == Part::hashing ||
                           (part == Part::audio_tower && model.family.starts_with("gemma4"));
    const std::string& name = in_shards ? tower_name : stored;
    if (name.ends_with(".scales")) {
      const WeightFormat format = formats.format_of(module_of(stored), FloatType::bf16);
      if (!format.quantized() && in_shards) refuse_tower(part, stored, "has no quantization in config.json");
      note_format(name, format, quantization);
    }
    if (!in_shards) {
      const bool follows_last = stored.starts_with(layer_prefix(static_cast<int>(model.spec.layers.size())));
      copies.in_side_files[part == Part::prediction_layers || follows_last ? kMtpFileName : kExtraFileName]
                          [name] = tensor;
    } else if (!copies.in_shards.emplace(name, tensor).second) {
      refuse_tower(part, stored, "is stored under two names");
    }
  }
  for (const NamedWeight& named : exported.weights) {
    if (copies.in_shards.contains(named.name))
      refuse_tower(Part::vision_tower, named.name, "is stored under two names");
  }
}

/// A copy with its keys sorted and each once, as transformers writes them.
Json sorted_copy(const Json& value) {
  if (value.is_binary()) return std::strtod(dump(value).c_str(), nullptr);  // An integer past 64 bits.
  if (value.is_array()) {
    Json items = Json::array();
    for (const Json& item : value) items.push_back(sorted_copy(item));
    return items;
  }
  if (!value.is_object()) return value;
  std::map<std::string, Json> members;
  for (auto member = value.begin(); member != value.end(); ++member)
    members[member.key()] = sorted_copy(*member);
  return to_object(std::move(members));
}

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
  if (type == "longrope") rope["type"] = type;  // which Phi-3's class asks for
  config["rope_scaling"] = plain ? Json() : rope;
  config.erase("rope_parameters");
}

/// mlx-lm has no class for the text-only types of a nested family.
Json nest(const Json& config, const std::string& family) {
  Json whole = {{"model_type", family.substr(0, family.rfind("_text"))}, {"text_config", config}};
  for (const char* key : {"quantization", "quantization_config"}) whole["text_config"].erase(key);
  if (config.contains("eos_token_id")) whole["eos_token_id"] = config["eos_token_id"];
  return whole;
}

/// mlx-lm reads only the older spelling of Gemma 3's settings, and has other defaults for them.
void add_gemma3_settings(const ModelDefinition& model, Json& text) {
  const std::vector<Layer>& layers = model.spec.layers;
  const auto heads_of = [](const Layer& layer) { return std::get<SoftmaxAttention>(layer.mixer).options; };
  const auto is_full = [&](const Layer& layer) { return heads_of(layer).window == 0; };
  const AttentionOptions first = heads_of(layers[0]);
  text.update({{"num_attention_heads", first.heads},
               {"num_key_value_heads", first.kv_heads},
               {"head_dim", first.head_size},
               {"sliding_window_pattern", std::ranges::find_if(layers, is_full) - layers.begin() + 1}});
  text.emplace("sliding_window", 4096);
  const Json by_type = text.value("rope_parameters", Json());
  if (by_type.empty()) return;
  const Json& sliding = by_type["sliding_attention"];
  if (sliding.value("rope_type", sliding.value("type", Json("default"))) != "default")
    return;  // It cannot be spelled.
  if (sliding.contains("rope_theta")) text["rope_local_base_freq"] = sliding["rope_theta"];
  text["rope_parameters"] = by_type["full_attention"];
  respell_rope(text);
}

/// Adds the keys that mlx-lm needs of a family, and that a config may lack or spell otherwise.
void add_family_settings(const JsonField& original, const ModelDefinition& model, Json& text) {
  const std::string& family = model.family;
  const std::vector<Layer>& layers = model.spec.layers;
  const auto* last = std::get_if<SoftmaxAttention>(&layers.back().mixer);
  if (family.starts_with("gemma4")) {  // Its last layer is always a full one.
    text["global_head_dim"] = last->options.head_size;
    text["num_global_key_value_heads"] = last->options.kv_heads;
    if (family.starts_with("gemma4_unified")) {
      text.emplace("hidden_size_per_layer_input", 0);
      text.emplace("num_kv_shared_layers", 0);
      text.emplace("sliding_window", 1024);
    }
  } else if (family.starts_with("gemma3")) {
    add_gemma3_settings(model, text);
  } else if (family == "nemotron_h") {
    text.erase(
        "time_step_limit");  // It can only be the default, which has no spelling that all readers take.
  } else if (family == "qwen3_moe" || family == "qwen3_vl_moe") {
    const std::string count = original.enabled("num_local_experts") ? "num_local_experts" : "num_experts";
    text["num_experts"] = original[count].integer(1, INT_MAX);
    text["decoder_sparse_step"] = original.integer("decoder_sparse_step", 1, INT_MAX).value_or(1);
    text["norm_topk_prob"] = family == "qwen3_vl_moe" || original.flag("norm_topk_prob").value_or(false);
    text["head_dim"] = last->options.head_size;
  } else if (family.starts_with("qwen3_5") || family == "qwen3_next") {
    const auto attends = [](const Layer& layer) {
      return std::holds_alternative<SoftmaxAttention>(layer.mixer);
    };
    text["full_attention_interval"] =
        std::find_if(layers.begin(), layers.end(), attends) - layers.begin() + 1;
    if (family == "qwen3_next") text["norm_topk_prob"] = original.flag("norm_topk_prob").value_or(true);
  }
}

/// All of the config but its quantization. `copies` are the tensors that go into the shards as they are.
Json mlx_config(const JsonField& original, const ModelDefinition& model, const Tensors& copies) {
  const bool has_text_config = original["text_config"].is_object();
  Json config = sorted_copy(original.tree());
  if (model.nested && !has_text_config) config = nest(config, model.family);
  Json& text = model.nested || has_text_config ? config["text_config"] : config;
  add_family_settings(text_config(original), model, text);
  if (!model.family.starts_with("qwen3_5") && !model.family.starts_with("qwen4") &&
      text.value("model_type", Json()) != "ministral3")
    respell_rope(text);
  // mlx-lm's defaults are not those of transformers. `text` is first, as adding to `config` may move it.
  for (Json* level : {&text, &config}) {
    (*level)["tie_word_embeddings"] = model.tied_head;
    (*level)["vocab_size"] = model.vocabulary_size;
  }
  // mlx-vlm builds each tower that the config describes, and then wants its weights.
  const auto is_vision = [](const auto& entry) { return identify(entry.first).first == Part::vision_tower; };
  const auto is_audio = [](const auto& entry) { return identify(entry.first).first == Part::audio_tower; };
  if (!model.plan.tower && std::ranges::none_of(copies, is_vision)) config.erase("vision_config");
  if (config.contains("audio_config") && std::ranges::none_of(model.other_tensors, is_audio))
    config["audio_config"] = nullptr;
  return config;
}

}  // namespace

WeightSet mlx_weights(const ModelDefinition& model, QuantizeTo target) {
  WeightSet weights;
  FloatType matrix_type = FloatType::bf16;  // of the last matrix that runs
  for (const BoundWeight& bound : model.decoder_weights) {
    const std::string name = mlx_name(model, bound.name);
    const bool is_matrix = bound.shape.size() > 1;
    WeightPtr weight = bound.weight;
    if (bound.use == BoundWeight::Use::plus_one && model.family.starts_with("qwen3")) {
      weight = adjusted(weight, 1, 1, weight->format().type);  // For these, mlx-lm stores the sum, rounded.
    } else if (bound.use == BoundWeight::Use::skipped) {
      // mlx-lm wants such a module all the same: as the checkpoint has it, or else as zeros.
      const auto columns = static_cast<int>(bound.shape.back());
      if (!weight) weight = constant(name, count_rows(bound.shape), columns, 0, matrix_type);
      if (is_matrix && !weight->format().quantized()) weight = quantized(weight, target, nullptr);
    } else if (is_matrix) {
      matrix_type = weight->format().type;
    }
    weights.push_back({name, bound.shape, weight});
  }
  for (const BoundWeight& bound : model.tower_weights)
    weights.push_back({bound.name, bound.shape, bound.weight});
  return weights;
}

ExportedModel mlx_layout(const JsonField& config, const ModelDefinition& model, QuantizeTo target) {
  ExportedModel exported{.weights = mlx_weights(model, target)};
  std::map<std::string, Json> quantization = settings_of({.bits = target.bits, .group = target.group});
  for (const NamedWeight& named : exported.weights)
    note_format(named.name, named.weight->format(), quantization);
  keep_other_tensors(config, model, exported, quantization);
  Json written = mlx_config(config, model, exported.copies.in_shards);
  written["quantization"] = quantization;
  written["quantization_config"] = quantization;
  exported.config = sorted_copy(written).dump(2) + "\n";
  return exported;
}

}  // namespace ingot
