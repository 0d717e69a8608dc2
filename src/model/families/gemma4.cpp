#include <fmt/core.h>

#include <charconv>
#include <cmath>

#include "model/families/families.hpp"
#include "model/layers/experts.hpp"

namespace ingot {
namespace {

constexpr float kFaintGain = 1.0F / 64;  // of random weights: see Role::mixer_output

/// The sizes that each layer has of its own, as transformers lists them.
std::vector<std::optional<JsonField>> listed_overrides(const JsonField& list, int layers) {
  std::vector<std::optional<JsonField>> overrides(layers);
  for (const std::string& key : list.keys()) {
    int layer = -1;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, layer).ptr != end || layer < 0 || layer >= layers) {
      list.refuse(ErrorCode::bad_checkpoint, key, "there is no such layer");
    }
    const JsonField entry = list[key].object();
    for (const std::string& name : entry.keys()) {
      if (name == "head_dim" || name == "num_key_value_heads") continue;
      entry.refuse(ErrorCode::unsupported, name, "only head_dim and num_key_value_heads may differ by layer");
    }
    overrides[layer] = entry;
  }
  return overrides;
}

/// The heads of full layers, where a config does not list them by layer.
AttentionOptions global_heads(const Decoder& decoder, bool keys_as_values) {
  const JsonField& config = decoder.config;
  AttentionOptions options = decoder.heads();
  options.head_size = config.integer("global_head_dim", 2, kMaxHeadSize).value_or(512);
  if (options.head_size % 2 != 0)
    config.refuse(ErrorCode::bad_checkpoint, "global_head_dim", "it must be even");
  const std::string key = "num_global_key_value_heads";
  if (keys_as_values) options.kv_heads = config.integer(key, 1, kMaxHeads).value_or(options.kv_heads);
  if (options.heads % options.kv_heads != 0) {
    config.refuse(ErrorCode::bad_checkpoint, key, "it must divide num_attention_heads");
  }
  return options;
}

/// The last unshared layer of its kind. The caches of unshared layers are numbered as those layers are.
int cache_to_share(const JsonField& config, const std::vector<AttentionOptions>& earlier, int unshared,
                   const AttentionOptions& layer) {
  int source = unshared - 1;
  while (source >= 0 && earlier[source].window != layer.window) --source;
  if (source < 0 || earlier[source].head_size != layer.head_size ||
      earlier[source].kv_heads != layer.kv_heads) {
    config.refuse(ErrorCode::bad_checkpoint, "num_kv_shared_layers",
                  fmt::format("layer {} has no unshared layer of its kind before it", earlier.size()));
  }
  return source;
}

/// Everything about each layer's attention but its weights.
std::vector<AttentionOptions> read_attention(const Decoder& decoder, bool keys_as_values) {
  const JsonField& config = decoder.config;
  std::vector<int> windows = decoder.windows();
  windows.back() = 0;  // as in transformers, whatever the config says
  const std::optional<JsonField> list = config.object("per_layer_config");
  const auto overrides = listed_overrides(list.value_or(JsonField::parse("{}", "")), decoder.layers);
  const int unshared = decoder.layers - config.integer("num_kv_shared_layers", 0, decoder.layers).value_or(0);
  const RopeTraits sliding_rope{.layer_type = "sliding_attention"};
  const RopeTraits full_rope{
      .default_theta = 1e6,
      .default_scaling = R"({"rope_type": "proportional", "partial_rotary_factor": 0.25})",
      .layer_type = "full_attention"};
  std::vector<AttentionOptions> layers;
  for (int i = 0; i < decoder.layers; ++i) {
    const bool full = windows[i] == 0;
    AttentionOptions options =
        full && !list ? global_heads(decoder, keys_as_values) : decoder.heads(overrides[i]);
    options.window = windows[i];
    options.scale = 1;
    options.rope =
        read_rope(config, options.head_size, decoder.max_positions, full ? full_rope : sliding_rope).rope;
    if (i < unshared) {
      options.value_norm = {constant("v_norm", 1, options.head_size, 1), decoder.epsilon};
    } else {
      options.shared_cache = cache_to_share(config, layers, unshared, options);
    }
    layers.push_back(std::move(options));
  }
  return layers;
}

MlpBesideExperts add_experts(const Decoder& decoder, const Site& site, GatedMlp mlp) {
  const ExpertTraits traits{.router = "router.proj",
                            .published = "experts",
                            .converted = "experts.switch_glu",
                            .chosen_key = "top_k_experts",
                            .width_key = "moe_intermediate_size"};
  const auto norm = [&](const char* name) { return decoder.norm(site.prefix + name, decoder.hidden); };
  const float root = std::sqrt(static_cast<float>(decoder.hidden));
  const WeightPtr router_gain = decoder.binder.vector(site.prefix + "router.scale", {decoder.hidden}, root);
  MlpBesideExperts both{.mlp = std::move(mlp),
                        .mlp_output_norm = norm("post_feedforward_layernorm_1"),
                        .router_norm = RmsNorm{adjusted(router_gain, 1 / root, 0), decoder.epsilon},
                        .experts_norm = norm("pre_feedforward_layernorm_2"),
                        .experts_output_norm = norm("post_feedforward_layernorm_2")};
  both.experts =
      bind_experts(decoder, traits, {site.layer, site.prefix, both.experts_norm}, both.router_norm);
  both.experts.router.scales =
      decoder.binder.vector(site.prefix + "router.per_expert_scale", {both.experts.count()}, 1);
  return both;
}

FeedForward bind_feed_forward(const Decoder& decoder, const Site& site, bool shares_cache) {
  const bool wide = shares_cache && decoder.config.flag("use_double_wide_mlp").value_or(false);
  GatedMlp mlp =
      decoder.mlp(site.prefix + "mlp", site.norm, decoder.size("intermediate_size") * (wide ? 2 : 1));
  if (!decoder.config.flag("enable_moe_block").value_or(false)) return mlp;
  return add_experts(decoder, site, std::move(mlp));
}

LayerInputs bind_layer_inputs(const Decoder& decoder, int width) {
  const std::string key = "vocab_size_per_layer_input";
  const int tokens =
      decoder.config.integer(key, decoder.vocabulary, kMaxVocabulary).value_or(decoder.vocabulary);
  const int all = decoder.layers * width;
  LayerInputs inputs{decoder.binder.projection("model.embed_tokens_per_layer", {tokens, all}).weight,
                     decoder.binder.projection("model.per_layer_model_projection", {all, decoder.hidden}),
                     decoder.norm("model.per_layer_projection_norm", width)};
  // The same as dividing the norm's input by the root of the hidden size.
  inputs.norm.epsilon *= static_cast<float>(decoder.hidden);
  return inputs;
}

Layer bind_layer(const Decoder& decoder, int index, const AttentionOptions& attention, bool keys_as_values,
                 int input_width) {
  Binder& binder = decoder.binder;
  const std::string prefix = layer_prefix(index);
  const auto norm = [&](const char* name, float typical = 1) {
    return decoder.norm(prefix + name, decoder.hidden, typical);
  };
  Layer layer{.mixer_norm = norm("input_layernorm"),
              .mixer_output_norm = norm("post_attention_layernorm", kFaintGain),
              .feed_forward_norm = norm("pre_feedforward_layernorm"),
              .feed_forward_output_norm = norm("post_feedforward_layernorm"),
              .scale = read_floats(*binder.vector(prefix + "layer_scalar", {1}, 1))[0]};
  layer.mixer = decoder.attention({index, prefix, layer.mixer_norm}, attention,
                                  keys_as_values && attention.window == 0);
  layer.feed_forward =
      bind_feed_forward(decoder, {index, prefix, layer.feed_forward_norm}, attention.shared_cache >= 0);
  if (input_width > 0) {
    layer.input_gate = {binder.projection(prefix + "per_layer_input_gate", {input_width, decoder.hidden}),
                        binder.projection(prefix + "per_layer_projection", {decoder.hidden, input_width}),
                        norm("post_per_layer_input_norm")};
  }
  return layer;
}

/// For the keys whose defaults differ between the two kinds of Gemma 4.
struct Gemma4Defaults {
  int max_positions = 0;
  int window = 0;
  int input_width = 0;
};

ModelSpec bind_gemma4(const JsonField& config, Binder& binder, Gemma4Defaults defaults) {
  const JsonField text = text_config(config);
  const std::string both_ways = "use_bidirectional_attention";
  if (text.enabled(both_ways) && text.text(both_ways) != "vision") {
    text.refuse(ErrorCode::unsupported, both_ways, "only causal attention is supported for text");
  }
  text.refuse_null({"num_kv_shared_layers", "sliding_window"});
  const bool bias = text.flag("attention_bias").value_or(false);
  const Decoder decoder(
      config,
      {.default_max_positions = defaults.max_positions,
       .default_kv_heads = 4,
       .default_head_size = 256,
       .default_tied = true,
       .qkv_bias = bias,
       .output_bias = bias,
       .head_norms = true,
       .activation = Activation::gelu_tanh,
       .window = text.integer("sliding_window", 1, kMaxContextTokens).value_or(defaults.window),
       .full_interval = 6,
       .own_options = {"final_logit_softcapping", "per_layer_config", both_ways}},
      binder);
  const bool keys_as_values = text.flag("attention_k_eq_v").value_or(false);
  const std::vector<AttentionOptions> attention = read_attention(decoder, keys_as_values);
  const int input_width =
      text.integer("hidden_size_per_layer_input", 0, kMaxHeadSize).value_or(defaults.input_width);

  ModelSpec spec = decoder.ends();
  spec.embedding_scale = std::sqrt(static_cast<float>(decoder.hidden));
  spec.soft_cap = static_cast<float>(text.number("final_logit_softcapping", 1e-3, 1e6).value_or(0));
  if (input_width > 0) spec.layer_inputs = bind_layer_inputs(decoder, input_width);
  for (int i = 0; i < decoder.layers; ++i) {
    spec.layers.push_back(bind_layer(decoder, i, attention[i], keys_as_values, input_width));
  }
  return spec;
}

}  // namespace

ModelSpec gemma4(const JsonField& config, Binder& binder) {
  return bind_gemma4(config, binder, {.max_positions = 131072, .window = 512, .input_width = 256});
}

ModelSpec gemma4_unified(const JsonField& config, Binder& binder) {
  return bind_gemma4(config, binder, {.max_positions = 262144, .window = 1024});
}

}  // namespace ingot
