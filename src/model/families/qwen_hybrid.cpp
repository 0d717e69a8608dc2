// Qwen3.5, Qwen3.6 and Qwen3-Next: gated delta in most layers, and gated attention in the rest.
#include "model/families/families.hpp"
#include "model/layers/experts.hpp"
#include "model/layers/gated_delta.hpp"

namespace ingot {
namespace {

Decoder make_decoder(const JsonField& whole_config, Binder& binder, int default_kv_heads) {
  const JsonField config = text_config(whole_config);
  const bool bias = config.flag("attention_bias").value_or(false);
  return {whole_config,
          {.default_max_positions = 32768,
           .default_kv_heads = default_kv_heads,
           .default_head_size = 256,
           .rope = RopeTraits{.default_fraction = 0.25, .has_image_axes = true},
           .qkv_bias = bias,
           .output_bias = bias,
           .head_norms = true,
           .gated_attention = true,
           .zero_centred = !has_ones_added(config, binder)},
          binder};
}

ModelSpec hybrid_model(const Decoder& decoder, DeltaInputs inputs, const BindFeedForward& feed_forward) {
  const std::vector<bool> is_delta = delta_layers(decoder);
  const BindMixer attention = decoder.attention_layers(std::vector<int>(decoder.layers));
  const auto mixer = [&](const Site& site) {
    return is_delta[site.layer] ? bind_delta(decoder, site, inputs) : attention(site);
  };
  return decoder.assemble(mixer, feed_forward);
}

/// Of several such layers only the first is bound, and it makes every guess.
DraftLayer draft_layer(const Decoder& decoder, const BindFeedForward& feed_forward) {
  const int hidden = decoder.hidden;
  DraftLayer draft;
  draft.embedding_norm = decoder.norm("mtp.pre_fc_norm_embedding", hidden);
  draft.hidden_norm = decoder.norm("mtp.pre_fc_norm_hidden", hidden);
  draft.projection = decoder.binder.projection("mtp.fc", {hidden, int64_t{2} * hidden});
  draft.layer = decoder.layer(0, "mtp.layers.0.", decoder.attention_layers({0}), feed_forward);
  draft.norm = decoder.norm("mtp.norm", hidden);
  return draft;
}

BindFeedForward plain_mlp(const Decoder& decoder) {
  return [&decoder](const Site& site) { return decoder.mlp(site); };
}

BindFeedForward next_experts(const Decoder& decoder) {
  decoder.config.refuse_null({"norm_topk_prob"});
  const bool renormalize = decoder.config.flag("norm_topk_prob").value_or(true);
  return qwen_experts(decoder, renormalize, /*has_shared_expert=*/true);
}

}  // namespace

ModelSpec qwen3_5(const JsonField& config, Binder& binder) {
  const Decoder decoder = make_decoder(config, binder, 4);
  return hybrid_model(decoder, DeltaInputs::separate, plain_mlp(decoder));
}

DraftLayer qwen3_5_draft(const JsonField& config, Binder& binder) {
  const Decoder decoder = make_decoder(config, binder, 4);
  return draft_layer(decoder, plain_mlp(decoder));
}

ModelSpec qwen3_5_moe(const JsonField& config, Binder& binder) {
  const Decoder decoder = make_decoder(config, binder, 2);
  return hybrid_model(decoder, DeltaInputs::separate,
                      qwen_experts(decoder, /*renormalize=*/true, /*has_shared_expert=*/true));
}

DraftLayer qwen3_5_moe_draft(const JsonField& config, Binder& binder) {
  const Decoder decoder = make_decoder(config, binder, 2);
  return draft_layer(decoder, qwen_experts(decoder, /*renormalize=*/true, /*has_shared_expert=*/true));
}

ModelSpec qwen3_next(const JsonField& config, Binder& binder) {
  const Decoder decoder = make_decoder(config, binder, 2);
  return hybrid_model(decoder, DeltaInputs::grouped, next_experts(decoder));
}

DraftLayer qwen3_next_draft(const JsonField& config, Binder& binder) {
  const Decoder decoder = make_decoder(config, binder, 2);
  return draft_layer(decoder, next_experts(decoder));
}

}  // namespace ingot
