#include <climits>

#include "model/dense.hpp"
#include "model/families/families.hpp"

namespace ingot {

namespace {

DenseTraits qwen_traits(const JsonObject& config) {
  DenseTraits traits{.default_max_positions = 32768, .default_kv_heads = 32};
  // Published configs give a window that they do not use.
  if (config.flag("use_sliding_window").value_or(false)) {
    traits.window = read_window(config);
    traits.first_window_layer = config.integer("max_window_layers", 0, INT_MAX).value_or(28);
  }
  return traits;
}

}  // namespace

ModelSpec qwen2(const JsonObject& config, Binder& binder) {
  DenseTraits traits = qwen_traits(config);
  traits.qkv_bias = true;  // No config key says so.
  return dense_model(config, traits, binder);
}

ModelSpec qwen3(const JsonObject& config, Binder& binder) {
  DenseTraits traits = qwen_traits(config);
  traits.default_head_size = 128;
  traits.qkv_bias = traits.output_bias = config.flag("attention_bias").value_or(false);
  traits.head_norms = true;
  return dense_model(config, traits, binder);
}

}  // namespace ingot
