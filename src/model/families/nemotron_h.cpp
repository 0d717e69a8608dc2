// Nemotron-H and Nemotron 3: each layer is just one of Mamba-2, attention without RoPE, an MLP and experts.
#include <fmt/core.h>

#include <map>

#include "model/families/families.hpp"
#include "model/layers/experts.hpp"
#include "model/layers/recurrent.hpp"

namespace ingot {
namespace {

/// A letter for each layer: M for Mamba, * for attention, - for an MLP and E for experts.
std::string read_pattern(const JsonField& config) {
  const std::map<std::string, char> letters{
      {"linear_attention", 'M'}, {"mamba", 'M'}, {"full_attention", '*'},
      {"attention", '*'},        {"mlp", '-'},   {"moe", 'E'}};
  const std::string key = config.enabled("layers_block_type") ? "layers_block_type"
                          : config.enabled("layer_types")     ? "layer_types"
                                                              : "hybrid_override_pattern";
  std::string pattern = config[key].is_array() ? "" : config[key].string();
  if (config[key].is_array()) {
    for (const JsonField& type : config[key].items())
      pattern += letters.contains(type.string()) ? letters.at(type.string()) : '?';
  }
  if (pattern.empty() || std::ssize(pattern) > kMaxLayers ||
      pattern.find_first_not_of("M*-E") != std::string::npos) {
    config.refuse(
        ErrorCode::unsupported, key,
        fmt::format("it must give 1 to {} layers, each Mamba, attention, an MLP or experts", kMaxLayers));
  }
  return pattern;
}

void refuse_other_options(const JsonField& config) {
  for (const auto& [key, only] : {std::pair("mlp_hidden_act", "relu2"), {"mamba_hidden_act", "silu"}}) {
    if (config.text(key).value_or(only) != only)
      config.refuse(ErrorCode::unsupported, key, fmt::format("only {} is supported", only));
  }
  for (const char* key : {"attention_bias", "sliding_window"}) {
    if (config.enabled(key)) config.refuse(ErrorCode::unsupported, key, "that option is not supported");
  }
  const JsonField limit = config["time_step_limit"];
  if (limit && (limit.size() != 2 || limit.item(0).number(0, 1e9) != 0 ||
                !limit.item(1).equals(R"({"__float__":"Infinity"})")))
    config.refuse(ErrorCode::unsupported, "time_step_limit", "only [0, Infinity] is supported");
}

MambaMixer mamba_mixer(const Decoder& decoder, const Site& site) {
  const JsonField& config = decoder.config;
  const auto newer = [&](const char* older, const char* key) { return config.contains(older) ? older : key; };
  const char* groups_key = newer("mamba_n_groups", "n_groups");
  const DeltaShape shape{
      .key_heads = decoder.size(groups_key, kMaxHeads, 8),
      .key_size = decoder.size("ssm_state_size", kMaxHeadSize, 128),
      .value_heads = decoder.size("mamba_num_heads", kMaxHeads, 128),
      .value_size = decoder.size("mamba_head_dim", kMaxHeadSize, 64),
      .taps = config.integer(newer("mamba_d_conv", "conv_kernel"), 2, kMaxTaps).value_or(4)};
  if (shape.value_heads % shape.key_heads != 0)
    config.refuse(ErrorCode::bad_checkpoint, groups_key, "mamba_num_heads must be a multiple of it");
  return bind_mamba(decoder, site, site.prefix + "mixer", shape,
                    config.flag(newer("mamba_conv_bias", "use_conv_bias")).value_or(true),
                    config.flag("use_bias").value_or(false));
}

GatedMlp squared_mlp(const Decoder& decoder, const Site& site, const char* module, const char* width_key) {
  const int width = decoder.size(width_key);
  const bool bias = decoder.traits.mlp_bias;
  const std::string prefix = site.prefix + module;
  return {
      .up = decoder.binder.projection(prefix + ".up_proj", {width, decoder.hidden}, {site.norm.weight, bias}),
      .down = decoder.binder.projection(prefix + ".down_proj", {decoder.hidden, width}, {.bias = bias}),
      .activation = Activation::relu};
}

FeedForward squared_experts(const Decoder& decoder, const Site& site) {
  const std::optional<int> latent = decoder.config.integer("moe_latent_size", 1, kMaxWidth);
  op::Experts experts = bind_experts(decoder,
                                     {.router = "mixer.gate",
                                      .published = "mixer.experts",
                                      .converted = "mixer.switch_mlp",
                                      .chosen_key = "num_experts_per_tok",
                                      .width_key = "moe_intermediate_size",
                                      .published_parts = PartNames{nullptr, ".up_proj", ".down_proj"},
                                      .converted_parts = PartNames{nullptr, ".fc1", ".fc2"},
                                      .router_role = Role::float_router,
                                      .channels = latent},
                                     site, site.norm);
  score_by_sigmoid(decoder, site.prefix + "mixer.gate.e_score_correction_bias", experts.router);
  const GatedMlp shared =
      squared_mlp(decoder, site, "mixer.shared_experts", "moe_shared_expert_intermediate_size");
  if (!latent) {
    experts.shared = shared_expert(shared);
    return experts;
  }
  const bool bias = decoder.traits.mlp_bias;
  return LatentExperts{decoder.binder.projection(site.prefix + "mixer.fc1_latent_proj",
                                                 {*latent, decoder.hidden}, {site.norm.weight, bias}),
                       std::move(experts),
                       decoder.binder.projection(site.prefix + "mixer.fc2_latent_proj",
                                                 {decoder.hidden, *latent}, {.bias = bias}),
                       shared};
}

}  // namespace

ModelSpec nemotron_h(const JsonField& config, Binder& binder) {
  refuse_other_options(config);
  const std::string pattern = read_pattern(config);
  const Decoder decoder(config,
                        {.default_max_positions = 4096,
                         .default_kv_heads = 8,
                         .default_head_size = 128,
                         .default_epsilon = 1e-5,
                         .mlp_bias = config.flag("mlp_bias").value_or(false),
                         .names = Names{.epsilon_key = "layer_norm_epsilon",
                                        .embedding = "backbone.embeddings",
                                        .final_norm = "backbone.norm_f",
                                        .attention = "mixer."},
                         .layers = static_cast<int>(pattern.size())},
                        binder);
  ModelSpec spec = decoder.ends();
  for (int i = 0; i < decoder.layers; ++i) {
    const std::string prefix = fmt::format("backbone.layers.{}.", i);
    const Site site{i, prefix, decoder.norm(prefix + "norm", decoder.hidden)};
    Layer& layer = spec.layers.emplace_back();
    const bool mixes = pattern[i] == 'M' || pattern[i] == '*';
    (mixes ? layer.mixer_norm : layer.feed_forward_norm) = site.norm;
    if (pattern[i] == 'M') layer.mixer = mamba_mixer(decoder, site);
    if (pattern[i] == '*') layer.mixer = decoder.attention(site, decoder.heads());
    if (pattern[i] == '-') layer.feed_forward = squared_mlp(decoder, site, "mixer", "intermediate_size");
    if (pattern[i] == 'E') layer.feed_forward = squared_experts(decoder, site);
  }
  return spec;
}

}  // namespace ingot
