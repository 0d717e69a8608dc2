#include "model/families/families.hpp"
#include "model/layers/decoder.hpp"

namespace ingot {

ModelSpec llama(const JsonField& config, Binder& binder) {
  const bool attention_bias = config.flag("attention_bias").value_or(false);
  const Traits traits{.default_max_positions = 2048,
                      .qkv_bias = attention_bias,
                      .output_bias = attention_bias,
                      .mlp_bias = config.flag("mlp_bias").value_or(false)};
  return dense_model(config, traits, binder);
}

}  // namespace ingot
