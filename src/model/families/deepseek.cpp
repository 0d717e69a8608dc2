// DeepSeek-V3 and GLM: experts behind a sigmoid router, and a draft layer after the last. GLM-4.5 has Llama's
// attention with partial RoPE, and the others have latent attention.
#include "base/fail.hpp"
#include "model/families/families.hpp"
#include "model/layers/experts.hpp"
#include "model/layers/latent_attention.hpp"

namespace ingot {
namespace {

Traits deepseek_traits(const JsonField& config) {
  const std::string type = config["model_type"].string();
  if (type == "glm4_moe") {
    return {.default_max_positions = 131072,
            .default_kv_heads = 8,
            .default_epsilon = 1e-5,
            .rope = RopeTraits{.default_fraction = 0.5},
            .qkv_bias = config.flag("attention_bias").value_or(false),
            .head_norms = config.flag("use_qk_norm").value_or(false)};
  }
  const bool is_glm = type == "glm4_moe_lite";
  // The defaults of these are those of one published model each.
  config["routed_scaling_factor"].number(0, 1e6);
  if (!is_glm) {
    for (const char* key : {"first_k_dense_replace", "n_group", "topk_group"})
      config[key].integer(0, kMaxLayers);
  }
  return {.default_max_positions = is_glm ? 202752 : 4096,
          .default_head_size = config["qk_rope_head_dim"].integer(2, kMaxHeadSize),
          .default_epsilon = is_glm ? 1e-5 : 1e-6};
}

Decoder deepseek_decoder(const JsonField& config, Binder& binder) {
  for (const auto& [key, only] : {std::pair("scoring_func", R"("sigmoid")"),
                                  {"topk_method", R"("noaux_tc")"},
                                  {"moe_layer_freq", "1"}}) {
    if (config.enabled(key) && !config[key].equals(only))
      config.refuse(ErrorCode::unsupported, key, fmt::format("only {} is supported", only));
  }
  return {config, deepseek_traits(config), binder};
}

/// It serves the draft layer too.
BindMixer deepseek_attention(const Decoder& decoder) {
  if (decoder.config["model_type"].string() != "glm4_moe") return latent_attention_layers(decoder);
  return decoder.attention_layers(std::vector<int>(decoder.layers + 1));
}

bool is_dense_layer(const JsonField& config, int layer) {
  const std::optional<std::vector<std::string>> types = config.texts("mlp_layer_types");
  if (types) return layer < std::ssize(*types) && (*types)[layer] != "sparse";
  return layer < config.integer("first_k_dense_replace", 0, kMaxLayers).value_or(1);
}

FeedForward deepseek_feed_forward(const Decoder& decoder, const Site& site) {
  if (is_dense_layer(decoder.config, site.layer)) return decoder.mlp(site);
  op::Experts experts = bind_experts(decoder,
                                     {.router = "mlp.gate",
                                      .published = "mlp.experts",
                                      .converted = "mlp.switch_mlp",
                                      .chosen_key = "num_experts_per_tok",
                                      .width_key = "moe_intermediate_size",
                                      .router_role = Role::float_router},
                                     site, site.norm);
  score_by_sigmoid(decoder, site.prefix + "mlp.gate.e_score_correction_bias", experts.router);
  const int shared =
      decoder.config.integer("n_shared_experts", 0, kMaxWidth / experts.inner_width()).value_or(1);
  if (shared == 0) return experts;
  const GatedMlp mlp =
      decoder.mlp(site.prefix + "mlp.shared_experts", site.norm, shared * experts.inner_width());
  experts.shared = shared_expert(mlp);
  return experts;
}

}  // namespace

ModelSpec deepseek(const JsonField& config, Binder& binder) {
  const Decoder decoder = deepseek_decoder(config, binder);
  const int further_layers = config.integer("num_nextn_predict_layers", 0, kMaxLayers).value_or(1);
  for (int i = 0; i < further_layers; ++i) binder.ignore(layer_prefix(decoder.layers + i));
  return decoder.assemble(deepseek_attention(decoder),
                          [&](const Site& site) { return deepseek_feed_forward(decoder, site); });
}

/// The layer's own embedding and head are copies of the model's.
DraftLayer deepseek_draft(const JsonField& config, Binder& binder) {
  const Decoder decoder = deepseek_decoder(config, binder);
  const std::string prefix = "mtp.layers.0.";
  const int hidden = decoder.hidden;
  DraftLayer draft;
  draft.embedding_norm = decoder.norm(prefix + "enorm", hidden);
  draft.hidden_norm = decoder.norm(prefix + "hnorm", hidden);
  draft.projection = binder.projection(prefix + "eh_proj", {hidden, int64_t{2} * hidden});
  draft.layer = decoder.layer(decoder.layers, prefix, deepseek_attention(decoder),
                              [&](const Site& site) { return deepseek_feed_forward(decoder, site); });
  draft.norm = decoder.norm(prefix + "shared_head.norm", hidden);
  return draft;
}

}  // namespace ingot
