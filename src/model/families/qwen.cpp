#include <climits>

#include "model/families/families.hpp"
#include "model/layers/experts.hpp"

namespace ingot {

namespace {

Traits qwen_traits(const JsonField& config) {
  Traits traits{
      .default_max_positions = 32768, .default_kv_heads = 32, .own_options = {"dual_chunk_attention_config"}};
  // Published configs give a window that they do not use.
  if (config.flag("use_sliding_window").value_or(false)) {
    config.refuse_null({"max_window_layers"});
    traits.window = read_window(config);
    traits.first_window_layer = config.integer("max_window_layers", 0, INT_MAX).value_or(28);
  }
  return traits;
}

Traits qwen3_traits(const JsonField& config) {
  Traits traits = qwen_traits(config);
  traits.qkv_bias = traits.output_bias = config.flag("attention_bias").value_or(false);
  traits.head_norms = true;
  return traits;
}

Traits qwen3_vl_traits(const JsonField& config) {
  const bool bias = text_config(config).flag("attention_bias").value_or(false);
  return {.default_max_positions = 128000,
          .rope = {.default_theta = 500'000, .has_image_axes = true},
          .qkv_bias = bias,
          .output_bias = bias,
          .head_norms = true};
}

ModelSpec routed_model(const Decoder& decoder, bool renormalize) {
  return decoder.assemble(decoder.attention_layers(decoder.windows()),
                          qwen_experts(decoder, renormalize, /*has_shared_expert=*/false));
}

}  // namespace

ModelSpec qwen2(const JsonField& config, Binder& binder) {
  Traits traits = qwen_traits(config);
  traits.qkv_bias = true;  // No config key says so.
  return dense_model(config, traits, binder);
}

ModelSpec qwen3(const JsonField& config, Binder& binder) {
  Traits traits = qwen3_traits(config);
  traits.default_head_size = 128;
  return dense_model(config, traits, binder);
}

ModelSpec qwen3_moe(const JsonField& config, Binder& binder) {
  Traits traits = qwen3_traits(config);
  traits.default_kv_heads = 4;
  traits.first_window_layer = 0;
  return routed_model({config, traits, binder}, config.flag("norm_topk_prob").value_or(false));
}

ModelSpec qwen3_vl(const JsonField& config, Binder& binder) {
  Traits traits = qwen3_vl_traits(config);
  traits.default_kv_heads = 32;
  traits.default_head_size = 128;
  return dense_model(config, traits, binder);
}

ModelSpec qwen3_vl_moe(const JsonField& config, Binder& binder) {
  Traits traits = qwen3_vl_traits(config);
  traits.default_kv_heads = 16;
  return routed_model({config, traits, binder}, /*renormalize=*/true);
}

}  // namespace ingot
