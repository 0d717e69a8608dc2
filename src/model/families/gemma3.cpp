#include <cmath>

#include "model/families/families.hpp"
#include "model/layers/decoder.hpp"

namespace ingot {
namespace {

/// Older configs give the full layers `rope_theta` and `rope_scaling`, and the sliding ones only a base.
RopeSettings read_gemma3_rope(const Decoder& decoder, bool sliding) {
  const JsonField& config = decoder.config;
  RopeTraits traits{.default_theta = sliding ? 1e4 : 1e6,
                    .theta_key = sliding ? "rope_local_base_freq" : "rope_theta"};
  if (config.enabled("rope_parameters")) {
    if (config.enabled("rope_scaling"))
      config.refuse(ErrorCode::unsupported, "rope_scaling", "it cannot stand beside rope_parameters");
    traits.layer_type = sliding ? "sliding_attention" : "full_attention";
  } else {
    traits.is_scaled = !sliding;
  }
  return read_rope(config, decoder.heads().head_size, decoder.max_positions, traits);
}

Traits gemma3_traits(const JsonField& config) {
  const JsonField text = text_config(config);
  const bool bias = text.flag("attention_bias").value_or(false);
  text.refuse_null({"query_pre_attn_scalar", "sliding_window"});
  Traits traits{.default_max_positions = 131072,
                .default_vocabulary = 262208,
                .default_heads = 8,
                .default_kv_heads = 4,
                .default_head_size = 256,
                .default_tied = true,
                .qkv_bias = bias,
                .output_bias = bias,
                .head_norms = true,
                .zero_centred = true,
                .activation = Activation::gelu_tanh,
                .window = read_window(text),
                .full_interval = text.integer("sliding_window_pattern", 1, kMaxLayers).value_or(6)};
  // Beside a tower, transformers passes over that cap while others apply it, so there it is refused.
  if (!config.contains("text_config")) traits.own_options = {"final_logit_softcapping"};
  return traits;
}

}  // namespace

ModelSpec gemma3(const JsonField& config, Binder& binder) {
  const Decoder decoder(config, gemma3_traits(config), binder);
  const JsonField& text = decoder.config;
  const RopeSettings sliding_rope = read_gemma3_rope(decoder, /*sliding=*/true);
  const RopeSettings full_rope = read_gemma3_rope(decoder, /*sliding=*/false);
  AttentionOptions attention = decoder.heads();
  attention.scale =
      static_cast<float>(1 / std::sqrt(text.number("query_pre_attn_scalar", 1e-3, 1e6).value_or(256)));

  ModelSpec spec = decoder.ends();
  spec.context_tokens = full_rope.context_tokens;
  spec.embedding_scale = std::sqrt(static_cast<float>(decoder.hidden));
  spec.soft_cap = static_cast<float>(text.number("final_logit_softcapping", 1e-3, 1e6).value_or(0));
  for (const int window : decoder.windows()) {
    const auto index = static_cast<int>(spec.layers.size());
    const std::string prefix = layer_prefix(index);
    const auto norm = [&](const char* name) { return decoder.norm(prefix + name, decoder.hidden); };
    Layer layer{.mixer_norm = norm("input_layernorm"),
                .mixer_output_norm = norm("post_attention_layernorm"),
                .feed_forward_norm = norm("pre_feedforward_layernorm"),
                .feed_forward_output_norm = norm("post_feedforward_layernorm")};
    attention.window = window;
    attention.rope = (window > 0 ? sliding_rope : full_rope).rope;
    layer.mixer = decoder.attention({index, prefix, layer.mixer_norm}, attention);
    layer.feed_forward = decoder.mlp({index, prefix, layer.feed_forward_norm});
    spec.layers.push_back(std::move(layer));
  }
  return spec;
}

}  // namespace ingot
