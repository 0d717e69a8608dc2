#include "model/families/families.hpp"
#include "model/layers/decoder.hpp"

namespace ingot {
namespace {

Traits mistral_traits(const JsonField& text) {
  return {.default_max_positions = 131072, .default_kv_heads = 8, .window = read_window(text)};
}

Traits ministral3_traits(const JsonField& text) {
  if (text.enabled("layer_types"))
    text.refuse(ErrorCode::unsupported, "layer_types", "this family's layers are all alike");
  return {
      .default_max_positions = 262144,
      .default_kv_heads = 8,
      .default_head_size = 128,
      .default_epsilon = 1e-5,
      .rope = RopeTraits{.default_scaling = R"({"type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1,
                                 "mscale_all_dim": 1, "original_max_position_embeddings": 16384,
                                 "llama_4_scaling_beta": 0.1})",
                         .may_scale_queries = true},
      .window = read_window(text, 0)};
}

}  // namespace

ModelSpec mistral(const JsonField& config, Binder& binder) {
  return dense_model(config, mistral_traits(config), binder);
}

ModelSpec ministral3(const JsonField& config, Binder& binder) {
  return dense_model(config, ministral3_traits(config), binder);
}

ModelSpec mistral3(const JsonField& config, Binder& binder) {
  const JsonField text = config["text_config"].object();
  const std::string type = text.text("model_type").value_or("mistral");
  if (type != "mistral" && type != "ministral3") {
    text.refuse(ErrorCode::unsupported, "model_type",
                "only mistral and ministral3 are supported as this family's decoder");
  }
  Traits traits = type == "mistral" ? mistral_traits(text) : ministral3_traits(text);
  traits.default_tied = true;
  return dense_model(config, traits, binder);
}

}  // namespace ingot
