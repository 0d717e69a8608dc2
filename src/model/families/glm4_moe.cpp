// GLM-4.5 and later: Llama's layers with partial RoPE, and experts behind a sigmoid router.
#include "model/families/families.hpp"
#include "model/layers/experts.hpp"

namespace ingot {
namespace {

Decoder glm_decoder(const JsonField& config, Binder& binder) {
  return {config,
          {.default_max_positions = 131072,
           .default_kv_heads = 8,
           .default_epsilon = 1e-5,
           .rope = RopeTraits{.default_fraction = 0.5},
           .qkv_bias = config.flag("attention_bias").value_or(false),
           .head_norms = config.flag("use_qk_norm").value_or(false)},
          binder};
}

FeedForward glm_feed_forward(const Decoder& decoder, const Site& site) {
  if (site.layer < decoder.config.integer("first_k_dense_replace", 0, kMaxLayers).value_or(1))
    return decoder.mlp(site);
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
  experts.shared = op::Experts::Shared{op::GatedLinear{mlp.gate, mlp.up, mlp.activation}, mlp.down};
  return experts;
}

}  // namespace

ModelSpec glm4_moe(const JsonField& config, Binder& binder) {
  const Decoder decoder = glm_decoder(config, binder);
  const int further_layers = config.integer("num_nextn_predict_layers", 0, kMaxLayers).value_or(1);
  for (int i = 0; i < further_layers; ++i) binder.ignore(layer_prefix(decoder.layers + i));
  return decoder.assemble(decoder.attention_layers(std::vector<int>(decoder.layers)),
                          [&](const Site& site) { return glm_feed_forward(decoder, site); });
}

/// The layer's own embedding and head are copies of the model's.
DraftLayer glm4_moe_draft(const JsonField& config, Binder& binder) {
  const Decoder decoder = glm_decoder(config, binder);
  const std::string prefix = "mtp.layers.0.";
  const int hidden = decoder.hidden;
  DraftLayer draft;
  draft.embedding_norm = decoder.norm(prefix + "enorm", hidden);
  draft.hidden_norm = decoder.norm(prefix + "hnorm", hidden);
  draft.projection = binder.projection(prefix + "eh_proj", {hidden, int64_t{2} * hidden});
  draft.layer =
      decoder.layer(decoder.layers, prefix, decoder.attention_layers(std::vector<int>(decoder.layers + 1)),
                    [&](const Site& site) { return glm_feed_forward(decoder, site); });
  draft.norm = decoder.norm(prefix + "shared_head.norm", hidden);
  return draft;
}

}  // namespace ingot
