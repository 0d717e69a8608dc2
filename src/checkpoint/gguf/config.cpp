#include "checkpoint/gguf/config.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "base/json.hpp"
#include "checkpoint/gguf/blocks.hpp"
#include "checkpoint/gguf/tokenizer.hpp"

namespace ingot::gguf {
namespace {

constexpr int kMaxSize = 1 << 30;
constexpr int kMaxBlocks = 1024;

/// The keys of one architecture, such as "llama.block_count", without that first word. It notes which are
/// read.
class Settings {
 public:
  Settings(const Header& header, const std::string& architecture)
      : header_(header), prefix_(architecture + ".") {}

  JsonField operator[](const std::string& key) {
    return header_.metadata[*read_.insert(prefix_ + key).first];
  }
  int size(const std::string& key, int most = kMaxSize) { return (*this)[key].integer(1, most); }
  int count(const std::string& key) { return (*this)[key] ? (*this)[key].integer(0, kMaxSize) : 0; }
  /// Gives `object` the member `name` if the file has `key`.
  void copy(const std::string& key, Json& object, const char* name) {
    if (const JsonField value = (*this)[key]) object[name] = value.tree();
  }
  /// Likewise with the values of a small tensor.
  void copy_tensor(const std::string& tensor, Json& object, const char* name) const {
    const auto found = header_.tensors.find(tensor);
    if (found != header_.tensors.end() && count_values(found->second.shape) <= kMaxKeys)
      object[name] = read_floats(*weight_of(tensor, found->second));
  }
  /// For a key that may have a value for each layer.
  int size_in_layer(const std::string& key, int layer, int least = 1) {
    const JsonField value = (*this)[key];
    if (!value.is_array()) return size(key);
    if (static_cast<size_t>(layer) >= value.size()) value.refuse("must have an item for each layer");
    return value.item(layer).integer(least, kMaxSize);
  }
  /// For one that the family has in one way only.
  void expect(const std::string& key, const Json& only) {
    const JsonField value = (*this)[key];
    if (value && !value.equals(dump(only))) refuse(key, fmt::format("only {} is supported", dump(only)));
  }
  [[noreturn]] void refuse(const std::string& key, std::string_view reason) const {
    header_.metadata.refuse(ErrorCode::unsupported, prefix_ + key, reason);
  }

  bool has_tensor(const std::string& name) const { return header_.tensors.contains(name); }
  const Header& header() const { return header_; }

  void refuse_unread() const {
    constexpr std::array kOtherParts = {"vision.",     "audio.",       "mm.",
                                        "classifier.", "pooling_type", "vocab_size"};
    for (const std::string& key : header_.metadata.keys()) {
      const auto is_of = [&](const char* part) { return key.starts_with(prefix_ + part); };
      const bool is_ours = key.starts_with(prefix_) && std::ranges::none_of(kOtherParts, is_of);
      // The weights of such a file are rotated.
      if ((is_ours || key.starts_with("prism.hadamard.")) && !read_.contains(key) &&
          header_.metadata.enabled(key))
        header_.metadata.refuse(ErrorCode::unsupported, key, "that setting is not supported");
    }
  }

 private:
  const Header& header_;
  std::string prefix_;
  std::set<std::string> read_;
};

int layers_in(const Json& config) {
  return config["num_hidden_layers"].get<int>();
}

/// `layer_types`, from a flag for each layer that is not one of full attention.
Json layer_types_of(const JsonField& flags, int layers, const char* kind) {
  if (flags.size() < static_cast<size_t>(layers)) flags.refuse("must have an item for each layer");
  Json types = Json::array();
  for (int i = 0; i < layers; ++i) types.push_back(flags.item(i).boolean() ? kind : "full_attention");
  return types;
}

/// For a key that lists a size for each layer, and 0 for those that lack the part.
int size_where_used(Settings& settings, const std::string& key) {
  if (!settings[key].is_array()) return settings.size(key);
  int size = 1;
  for (const JsonField& item : settings[key].items()) size = std::max(size, item.integer(0, kMaxSize));
  return size;
}

Json rope_of(Settings& settings) {
  Json rope{{"rope_type", "default"}};
  settings.copy("rope.freq_base", rope, "rope_theta");
  const std::string type =
      settings["rope.scaling.type"].string_or(settings["rope.scaling.factor"] ? "linear" : "none");
  if (type != "none" && type != "linear" && type != "yarn")
    settings.refuse("rope.scaling.type", "only none, linear and yarn are supported");
  Json scaling{{"rope_type", type}};
  settings.copy("rope.scaling.factor", scaling, "factor");
  settings.copy("rope.scaling.original_context_length", scaling, "original_max_position_embeddings");
  settings.copy("rope.scaling.finetuned", scaling, "finetuned");
  settings.copy("rope.scaling.yarn_truncate", scaling, "truncate");
  settings.copy("rope.scaling.yarn_attn_factor", scaling, "attention_factor");
  settings.copy("rope.scaling.yarn_beta_fast", scaling, "beta_fast");
  settings.copy("rope.scaling.yarn_beta_slow", scaling, "beta_slow");
  settings.expect("rope.scaling.yarn_ext_factor", 1);
  if (type != "none") rope.update(scaling);

  // All that is left of Llama 3's scaling, and of Gemma 4's partial rotation.
  settings.copy_tensor("rope_freqs.weight", rope, "frequency_divisors");
  settings.copy_tensor("rope_factors_short.weight", rope, "short_factor");
  if (rope.contains("short_factor")) {
    settings.copy_tensor("rope_factors_long.weight", rope, "long_factor");
    rope.update({{"rope_type", "longrope"}, {"attention_factor", 1}});
    settings.copy("rope.scaling.attn_factor", rope, "attention_factor");
  } else {
    settings.expect("rope.scaling.attn_factor", 1);
  }
  if (const JsonField sections = settings["rope.dimension_sections"]) {
    std::vector<int64_t> axes = sections.integers();
    axes.resize(3);
    rope["mrope_section"] = axes;
  }
  return rope;
}

/// What every architecture has.
Json decoder_of(Settings& settings, const char* model_type) {
  const auto embedding = settings.header().tensors.find("token_embd.weight");
  const int blocks = settings.size("block_count", kMaxBlocks);
  const int heads = settings.size("attention.head_count");
  const int hidden = settings.size("embedding_length");
  const int head_size =
      settings["attention.key_length"] ? settings.size("attention.key_length") : hidden / heads;
  Json config{
      {"model_type", model_type},
      {"vocab_size", embedding != settings.header().tensors.end() ? embedding->second.shape.front() : 1},
      {"num_hidden_layers", blocks - settings.count("nextn_predict_layers")},
      {"mtp_num_hidden_layers", settings.count("nextn_predict_layers")},
      {"hidden_size", hidden},
      {"num_attention_heads", heads},
      {"num_key_value_heads", heads},
      {"head_dim", head_size},
      {"max_position_embeddings", settings.size("context_length")},
      {"rms_norm_eps", settings["attention.layer_norm_rms_epsilon"].number(0, 1)},
      {"tie_word_embeddings", !settings.has_tensor("output.weight")},
      {"attention_bias", settings.has_tensor("blk.0.attn_output.bias")},
      {"rope_parameters", rope_of(settings)}};
  if (layers_in(config) < 1) settings.refuse("nextn_predict_layers", "it leaves no layer");
  settings.copy("attention.head_count_kv", config, "num_key_value_heads");
  settings.copy("feed_forward_length", config, "intermediate_size");
  if (!settings["attention.kv_lora_rank"]) settings.expect("attention.value_length", head_size);
  settings.expect("attention.causal", true);
  if (settings["rope.dimension_count"]) {
    // Half a channel more, so that the family's product rounds down to the right count.
    const int channels = settings.size("rope.dimension_count");
    config["partial_rotary_factor"] = channels == head_size ? 1 : (channels + 0.5) / head_size;
  }
  return config;
}

void add_llama(Settings& settings, Json& config) {
  config["mlp_bias"] = settings.has_tensor("blk.0.ffn_down.bias");
}

void add_mistral3(Settings& settings, Json& config) {
  Json& rope = config["rope_parameters"];
  settings.copy("attention.temperature_scale", rope, "llama_4_scaling_beta");
  settings.copy("rope.scaling.yarn_log_multiplier", rope, "mscale_all_dim");
  if (rope.contains("mscale_all_dim")) rope["mscale"] = 1;
}

void add_phi3(Settings& settings, Json& config) {
  if (const int window = settings.count("attention.sliding_window"); window > 0)
    config["sliding_window"] = window;
  settings.copy("rope.scaling.original_context_length", config, "original_max_position_embeddings");
}

void add_qwen(Settings& settings, Json& /*config*/) {
  settings["n_deepstack_layers"];  // Text does without them.
}

void add_experts(Settings& settings, Json& config) {
  constexpr int kSoftmax = 1;
  config["num_experts"] = settings.size("expert_count");
  config["num_experts_per_tok"] = settings.size("expert_used_count");
  config["norm_topk_prob"] = settings["expert_weights_norm"].boolean_or(true);
  settings.copy("expert_feed_forward_length", config, "moe_intermediate_size");
  settings.copy("expert_shared_feed_forward_length", config, "shared_expert_intermediate_size");
  settings.expect("expert_gating_func", kSoftmax);
  settings.expect("expert_weights_scale", 1);
}

void add_routed_qwen(Settings& settings, Json& config) {
  add_qwen(settings, config);
  add_experts(settings, config);
  Json dense = Json::array();
  for (int i = 0; i < layers_in(config); ++i) {
    if (settings.has_tensor(fmt::format("blk.{}.ffn_down.weight", i))) dense.push_back(i);
  }
  config["mlp_only_layers"] = dense;
}

void add_hybrid_qwen(Settings& settings, Json& config) {
  const int value_heads = settings.size("ssm.time_step_rank");
  config["linear_conv_kernel_dim"] = settings.size("ssm.conv_kernel");
  config["linear_key_head_dim"] = settings.size("ssm.state_size");
  config["linear_num_key_heads"] = settings.size("ssm.group_count");
  config["linear_num_value_heads"] = value_heads;
  config["linear_value_head_dim"] = settings.size("ssm.inner_size") / value_heads;
  settings.copy("full_attention_interval", config, "full_attention_interval");
  if (const JsonField flags = settings["attention.recurrent_layers"])
    config["layer_types"] = layer_types_of(flags, layers_in(config), "linear_attention");
  if (settings.count("expert_count") > 0) add_routed_qwen(settings, config);
}

/// A file has one table. The padding of its rows is of no account.
void add_ngrams(Settings& settings, Json& config) {
  const JsonField layers = settings["ple.layers"];
  if (!layers || layers.size() == 0) return;
  if (layers.size() > 1) settings.refuse("ple.layers", "a file holds the n-grams of only one layer");
  const JsonField sizes = settings["ple.head_vocab_sizes"];
  if (sizes.size() == 0) sizes.refuse("must have an item for each head");
  config.update({{"ple_layer_ids", {layers.item(0).integer(0, kMaxBlocks) + 1}},
                 {"ngram_size", settings.size("ple.ngram_size")},
                 {"heads_per_ngram", settings.size("ple.heads_per_ngram")},
                 {"ple_conv_kernel_size", settings.size("ple.conv_kernel")},
                 {"ple_embed_dim", sizes.size() * settings.size("embedding_length_per_layer_input")},
                 {"eos_token_id", settings["ple.eos_token_id"].integer(0, kMaxSize)},
                 {"layer_multipliers", settings["ple.layer_multipliers"].integers()},
                 {"ngram_heads_offsets", settings["ple.head_offsets"].integers()},
                 {"ngram_heads_vocab_sizes", sizes.integers()},
                 {"ngram_vocab_size_base", sizes.item(0).integer(1, kMaxSize)},
                 {"make_ngram_vocab_size_divisible_by", 1}});
  settings["ple.image_token_id"];  // The rows of an image have that token anyway.
}

void add_qwen4(Settings& settings, Json& config) {
  add_hybrid_qwen(settings, config);
  add_ngrams(settings, config);
  const std::string ratios = "attention.compress_ratios";
  const int ratio = size_where_used(settings, ratios);
  Json types = Json::array();
  for (int i = 0; i < layers_in(config); ++i) {
    const bool recurs = settings.has_tensor(fmt::format("blk.{}.ssm_out.weight", i));
    if (!recurs && settings.size_in_layer(ratios, i, /*least=*/0) != ratio)
      settings.refuse(ratios, "every layer of attention must have the same one, above 0");
    types.push_back(recurs ? "linear_attention" : "full_attention");
  }
  config.update({{"layer_types", types},
                 {"output_gate_type", "sigmoid"},  // A file has no place for another.
                 {"hc_count", settings.size("hyper_connection.count")},
                 {"hc_lowrank", settings.size("hyper_connection.low_rank")},
                 {"indexer_n_heads", settings.size("attention.indexer.head_count")},
                 {"indexer_head_dim", settings.size("attention.indexer.key_length")},
                 {"indexer_budget", settings.size("attention.indexer.top_k")},
                 {"indexer_compress_ratio", ratio}});
}

void add_sigmoid_experts(Settings& settings, Json& config, bool renormalizes) {
  constexpr int kSigmoid = 2;
  config["num_experts"] = settings.size("expert_count");
  config["num_experts_per_tok"] = settings.size("expert_used_count");
  config["moe_intermediate_size"] = settings.size("expert_feed_forward_length");
  config["norm_topk_prob"] = settings["expert_weights_norm"].boolean_or(renormalizes);
  settings.copy("expert_weights_scale", config, "routed_scaling_factor");
  settings.copy("expert_group_count", config, "n_group");
  settings.copy("expert_group_used_count", config, "topk_group");
  settings.expect("expert_gating_func", kSigmoid);
}

void add_glm(Settings& settings, Json& config) {
  add_sigmoid_experts(settings, config, false);
  config.update({{"n_shared_experts", settings.count("expert_shared_count")},
                 {"first_k_dense_replace", settings.count("leading_dense_block_count")},
                 {"attention_bias", settings.has_tensor("blk.0.attn_q.bias")},
                 {"use_qk_norm", settings.has_tensor("blk.0.attn_q_norm.weight")}});
}

/// Newer files describe the cache as one head, and keep the sizes of the real heads under other keys.
void add_deepseek(Settings& settings, Json& config) {
  config.update({{"n_group", 1}, {"topk_group", 1}, {"routed_scaling_factor", 1}});
  add_glm(settings, config);
  const int turning = settings.size("rope.dimension_count");
  const bool is_newer = settings.count("attention.key_length_mla") > 0;
  const auto head_size = [&](const std::string& key) {
    const int plain = settings.size(key);
    return is_newer ? settings.size(key + "_mla") : plain;
  };
  config.update({{"kv_lora_rank", settings.size("attention.kv_lora_rank")},
                 {"qk_rope_head_dim", turning},
                 {"head_dim", turning},
                 {"qk_nope_head_dim", head_size("attention.key_length") - turning},
                 {"v_head_dim", head_size("attention.value_length")}});
  config.erase("partial_rotary_factor");
  if (const int rank = settings.count("attention.q_lora_rank"); rank > 0) config["q_lora_rank"] = rank;
  if (const JsonField tenth = settings["rope.scaling.yarn_log_multiplier"]) {
    const double gain = 10 * tenth.number(0, 100);
    config["rope_parameters"].update({{"mscale", gain}, {"mscale_all_dim", gain}});
  }
}

void add_lfm2(Settings& settings, Json& config) {
  Json types = Json::array();
  for (int i = 0; i < layers_in(config); ++i)
    types.push_back(settings.has_tensor(fmt::format("blk.{}.attn_q.weight", i)) ? "full_attention" : "conv");
  config.update({{"layer_types", types},
                 {"num_key_value_heads", size_where_used(settings, "attention.head_count_kv")},
                 {"norm_eps", config["rms_norm_eps"]},
                 {"conv_L_cache", settings.size("shortconv.l_cache")},
                 {"block_auto_adjust_ff_dim", false}});
  if (settings.count("expert_count") == 0) return;
  add_sigmoid_experts(settings, config, true);
  const int dense_layers = settings.count("leading_dense_block_count");
  config["num_dense_layers"] = dense_layers;
  config["use_expert_bias"] = settings.has_tensor(fmt::format("blk.{}.exp_probs_b.bias", dense_layers));
}

void add_nemotron(Settings& settings, Json& config) {
  std::string pattern;
  bool convolution_bias = false;
  bool mlp_bias = false;
  for (int i = 0; i < layers_in(config); ++i) {
    const auto has = [&](const char* name) { return settings.has_tensor(fmt::format("blk.{}.{}", i, name)); };
    pattern += has("ssm_in.weight") ? 'M' : has("attn_q.weight") ? '*' : has("ffn_up.weight") ? '-' : 'E';
    convolution_bias |= has("ssm_conv1d.bias");
    mlp_bias |= has("ffn_up.bias") || has("ffn_up_shexp.bias");
  }
  const int heads = settings.size("ssm.time_step_rank");
  config.update({{"hybrid_override_pattern", pattern},
                 {"num_key_value_heads", size_where_used(settings, "attention.head_count_kv")},
                 {"intermediate_size", size_where_used(settings, "feed_forward_length")},
                 {"layer_norm_epsilon", config["rms_norm_eps"]},
                 {"conv_kernel", settings.size("ssm.conv_kernel")},
                 {"ssm_state_size", settings.size("ssm.state_size")},
                 {"n_groups", settings.size("ssm.group_count")},
                 {"mamba_num_heads", heads},
                 {"mamba_head_dim", settings.size("ssm.inner_size") / heads},
                 {"use_conv_bias", convolution_bias},
                 {"mlp_bias", mlp_bias}});
  settings["attention.layer_norm_epsilon"];  // The same again.
  if (settings.count("expert_count") == 0) return;
  add_sigmoid_experts(settings, config, false);
  config["moe_shared_expert_intermediate_size"] = settings.size("expert_shared_feed_forward_length");
  settings.copy("moe_latent_size", config, "moe_latent_size");
  settings.expect("expert_shared_count", 1);
}

void add_gpt_oss(Settings& settings, Json& config) {
  add_experts(settings, config);
  config["intermediate_size"] = settings.size("expert_feed_forward_length");
  config["sliding_window"] = settings.size("attention.sliding_window");
  // As the model is published. Older converters drop this setting.
  config["rope_parameters"].emplace("truncate", false);
}

Json sliding_rope_of(Settings& settings) {
  Json rope{{"rope_type", "default"}};
  settings.copy("rope.freq_base_swa", rope, "rope_theta");
  return rope;
}

void add_gemma3(Settings& settings, Json& config) {
  // A file has no place for the scale of the scores. Only the 27B model's is not that of its head size.
  constexpr int kLayersOf27B = 62;
  const int layers = layers_in(config);
  const int share = settings.size("embedding_length") / settings.size("attention.head_count");
  config["query_pre_attn_scalar"] = layers == kLayersOf27B ? Json(share) : config["head_dim"];
  config["rope_parameters"] = {{"full_attention", config["rope_parameters"]},
                               {"sliding_attention", sliding_rope_of(settings)}};
  settings.copy("final_logit_softcapping", config, "final_logit_softcapping");
  const JsonField pattern = settings["attention.sliding_window_pattern"];
  if (settings.count("attention.sliding_window") == 0) {
    config["sliding_window_pattern"] = 1;
    return;
  }
  config["sliding_window"] = settings.size("attention.sliding_window");
  if (pattern.is_array()) {
    config["layer_types"] = layer_types_of(pattern, layers, "sliding_attention");
  } else if (pattern) {
    config["sliding_window_pattern"] = pattern.tree();
  }
}

void add_gemma4(Settings& settings, Json& config) {
  const int layers = layers_in(config);
  const int sliding_size = settings.size("attention.key_length_swa");
  const Json types =
      layer_types_of(settings["attention.sliding_window_pattern"], layers, "sliding_attention");
  const bool lists_heads = static_cast<bool>(settings["attention.head_count_kv"]);
  Json by_layer = Json::object();
  bool keys_as_values = false;
  for (int i = 0; i < layers; ++i) {
    const bool full = types[i] == "full_attention";
    by_layer[std::to_string(i)] = {
        {"head_dim", full ? config["head_dim"] : Json(sliding_size)},
        {"num_key_value_heads",
         settings.size_in_layer(lists_heads ? "attention.head_count_kv" : "attention.head_count", i)}};
    keys_as_values |= full && settings.has_tensor(fmt::format("blk.{}.attn_k.weight", i)) &&
                      !settings.has_tensor(fmt::format("blk.{}.attn_v.weight", i));
  }
  const Json sliding_rope = sliding_rope_of(settings);
  const int width = settings.size_in_layer("feed_forward_length", 0);
  config.erase("num_key_value_heads");
  config.update({{"layer_types", types},
                 {"per_layer_config", by_layer},
                 {"attention_k_eq_v", keys_as_values},
                 {"sliding_window", settings.size("attention.sliding_window")},
                 {"num_kv_shared_layers", settings.count("attention.shared_kv_layers")},
                 {"hidden_size_per_layer_input", settings.count("embedding_length_per_layer_input")},
                 {"intermediate_size", width},
                 {"use_double_wide_mlp", settings.size_in_layer("feed_forward_length", layers - 1) != width},
                 {"rope_parameters",
                  {{"full_attention", config["rope_parameters"]}, {"sliding_attention", sliding_rope}}}});
  settings.copy("final_logit_softcapping", config, "final_logit_softcapping");
  settings.expect("attention.value_length_swa", sliding_size);
  settings.expect("rope.dimension_count_swa", sliding_size);
  settings["expert_feed_forward_length"];  // Dense models have it too.
  if (settings.count("expert_count") == 0) return;
  add_experts(settings, config);
  config.update({{"enable_moe_block", true}, {"top_k_experts", config["num_experts_per_tok"]}});
}

struct Architecture {
  std::string_view name;
  const char* model_type;
  void (*add_own)(Settings& settings, Json& config);
};

constexpr std::array kArchitectures = {
    Architecture{"llama", "llama", add_llama},
    Architecture{"mistral3", "ministral3", add_mistral3},
    Architecture{"phi3", "phi3", add_phi3},
    Architecture{"qwen2", "qwen2", add_qwen},
    Architecture{"qwen3", "qwen3", add_qwen},
    Architecture{"qwen3moe", "qwen3_moe", add_routed_qwen},
    Architecture{"qwen3vl", "qwen3_vl", add_qwen},
    Architecture{"qwen3vlmoe", "qwen3_vl_moe", add_routed_qwen},
    Architecture{"qwen3next", "qwen3_next", add_hybrid_qwen},
    Architecture{"qwen35", "qwen3_5", add_hybrid_qwen},
    Architecture{"qwen35moe", "qwen3_5_moe", add_hybrid_qwen},
    Architecture{"qwen4exp", "qwen4_exp", add_qwen4},
    Architecture{"gpt-oss", "gpt_oss", add_gpt_oss},
    Architecture{"deepseek2", "deepseek_v3", add_deepseek},
    Architecture{"glm4moe", "glm4_moe", add_glm},
    Architecture{"lfm2", "lfm2", add_lfm2},
    Architecture{"lfm2moe", "lfm2_moe", add_lfm2},
    Architecture{"nemotron_h", "nemotron_h", add_nemotron},
    Architecture{"nemotron_h_moe", "nemotron_h", add_nemotron},
    Architecture{"gemma3", "gemma3_text", add_gemma3},
    Architecture{"gemma4", "gemma4", add_gemma4},
};

const Architecture& architecture_of(const JsonField& metadata, const std::string& origin) {
  const std::string name = metadata["general.architecture"].string();
  if (name == "clip")
    fail(ErrorCode::unsupported, "{} holds only a vision tower: name the model's own file", origin);
  if (metadata.text("general.type") == "adapter")
    fail(ErrorCode::unsupported, "{} holds an adapter, such as a LoRA, and not a whole model", origin);
  std::string known;
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.name == name) return architecture;
    known += fmt::format("{}{}", known.empty() ? "" : ", ", architecture.name);
  }
  metadata.refuse(ErrorCode::unsupported, "general.architecture", "the supported ones are " + known);
}

}  // namespace

JsonField config_of(const Header& header, const std::string& origin) {
  const Architecture& architecture = architecture_of(header.metadata, origin);
  Settings settings(header, std::string(architecture.name));
  Json config = decoder_of(settings, architecture.model_type);
  architecture.add_own(settings, config);
  settings.refuse_unread();
  return JsonField::parse(dump(config), origin);
}

JsonField generation_config_of(const Header& header, const std::string& origin) {
  const JsonField& metadata = header.metadata;
  for (const char* key : {"general.sampling.mirostat", "general.sampling.xtc_probability"}) {
    if (metadata.enabled(key)) metadata.refuse(ErrorCode::unsupported, key, "that sampler is not supported");
  }
  Json config{{"eos_token_id", end_tokens_of(header)}};
  for (const auto& [key, name] : {std::pair("general.sampling.temp", "temperature"),
                                  {"general.sampling.top_k", "top_k"},
                                  {"general.sampling.top_p", "top_p"},
                                  {"general.sampling.min_p", "min_p"},
                                  {"general.sampling.penalty_repeat", "repetition_penalty"},
                                  {"tokenizer.ggml.suppress_tokens", "suppress_tokens"}}) {
    if (metadata[key]) config[name] = metadata[key].tree();
  }
  return JsonField::parse(dump(config), origin);
}

}  // namespace ingot::gguf
