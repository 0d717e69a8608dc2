#include "model/families/families.hpp"
#include "model/layers/decoder.hpp"

namespace ingot {
namespace {

Traits llama_traits(const JsonField& text) {
  const bool attention_bias = text.flag("attention_bias").value_or(false);
  return {.default_max_positions = 2048,
          .qkv_bias = attention_bias,
          .output_bias = attention_bias,
          .mlp_bias = text.flag("mlp_bias").value_or(false)};
}

}  // namespace

ModelSpec llama(const JsonField& config, Binder& binder) {
  return dense_model(config, llama_traits(config), binder);
}

ModelSpec idefics3(const JsonField& config, Binder& binder) {
  const std::optional<JsonField> text = config.object("text_config");
  if (text && text->text("model_type").value_or("llama") != "llama")
    text->refuse(ErrorCode::unsupported, "model_type", "only llama is supported as this family's decoder");
  Traits traits = llama_traits(text_config(config));
  traits.default_heads = 32;  // SmolVLM2-2.2B leaves them out.
  return dense_model(config, traits, binder);
}

}  // namespace ingot
