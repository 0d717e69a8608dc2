// LFM2: a short gated convolution in most layers, and attention in the rest.
#include <algorithm>

#include "base/numbers.hpp"
#include "model/families/families.hpp"
#include "model/layers/experts.hpp"
#include "model/layers/recurrent.hpp"

namespace ingot {
namespace {

constexpr PartNames kNumberedParts = {".w1", ".w3", ".w2"};

Decoder lfm2_decoder(const JsonField& config, Binder& binder) {
  return {config,
          {.default_max_positions = 128000,
           .default_kv_heads = 8,
           .default_epsilon = 1e-5,
           .default_tied = config.flag("tie_embedding").value_or(true),
           .rope = RopeTraits{.default_theta = 1e6},
           .head_norms = true,
           .names = Names{.epsilon_key = "norm_eps",
                          .final_norm = "model.embedding_norm",
                          .mixer_norm = "operator_norm",
                          .feed_forward_norm = "ffn_norm",
                          .output = "out_proj",
                          .query_norm = "q_layernorm",
                          .key_norm = "k_layernorm"}},
          binder};
}

std::vector<bool> convolution_layers(const Decoder& decoder) {
  if (auto listed = decoder.layers_of_kind("conv")) return std::move(*listed);
  const std::optional<std::vector<int64_t>> attending = decoder.config.integers("full_attn_idxs");
  std::vector<bool> convolves(decoder.layers);
  for (int i = 0; i < decoder.layers && attending; ++i) convolves[i] = std::ranges::count(*attending, i) == 0;
  return convolves;
}

ConvolutionMixer convolution_mixer(const Decoder& decoder, const Site& site) {
  Binder& binder = decoder.binder;
  const int hidden = decoder.hidden;
  const int taps = decoder.config.integer("conv_L_cache", 2, kMaxTaps).value_or(3);
  const bool bias = decoder.config.flag("conv_bias").value_or(false);
  const std::string prefix = site.prefix + "conv.";
  return {
      binder.projection(prefix + "in_proj", {int64_t{3} * hidden, hidden}, {site.norm.weight, bias}),
      bind_causal_convolution(binder, prefix + "conv", hidden, taps, bias),
      binder.projection(prefix + "out_proj", {hidden, hidden}, {.bias = bias, .role = Role::mixer_output})};
}

/// `converted` are mlx-lm's names for its parts.
GatedMlp numbered_mlp(const Decoder& decoder, const Site& site, int width, const PartNames& converted) {
  const std::string module = site.prefix + "feed_forward";
  const auto bind = [&](size_t part, const Shape& shape, const WeightPtr& input_gain) {
    return decoder.binder.renamed_projection(module + kNumberedParts[part], module + converted[part], shape,
                                             {input_gain});
  };
  const Shape up{width, decoder.hidden};
  return {bind(0, up, site.norm.weight), bind(1, up, site.norm.weight),
          bind(2, {decoder.hidden, width}, nullptr)};
}

/// The dense models' configs give a width that has yet to be scaled and rounded.
int adjusted_width(const Decoder& decoder) {
  const JsonField& config = decoder.config;
  const int given = decoder.size(config.enabled("block_ff_dim") ? "block_ff_dim" : "intermediate_size");
  if (!config.flag("block_auto_adjust_ff_dim").value_or(true)) return given;
  const int width = std::max(2 * given / 3, 1);
  const std::optional<double> factor = config.number("block_ffn_dim_multiplier", 0.01, 100);
  if (!factor && config.contains("block_ffn_dim_multiplier")) return width;
  return round_up(std::max(static_cast<int>(factor.value_or(1) * width), 1),
                  decoder.size("block_multiple_of", kMaxWidth, 256));
}

ModelSpec lfm2_model(const Decoder& decoder, const BindFeedForward& feed_forward) {
  const std::vector<bool> convolves = convolution_layers(decoder);
  const BindMixer attention = decoder.attention_layers(std::vector<int>(decoder.layers));
  const auto mixer = [&](const Site& site) {
    return convolves[site.layer] ? convolution_mixer(decoder, site) : attention(site);
  };
  return decoder.assemble(mixer, feed_forward);
}

}  // namespace

ModelSpec lfm2(const JsonField& config, Binder& binder) {
  const Decoder decoder = lfm2_decoder(config, binder);
  const int width = adjusted_width(decoder);
  return lfm2_model(decoder,
                    [&](const Site& site) { return numbered_mlp(decoder, site, width, kNumberedParts); });
}

ModelSpec lfm2_moe(const JsonField& config, Binder& binder) {
  const Decoder decoder = lfm2_decoder(config, binder);
  const int dense_layers = config.integer("num_dense_layers", 0, kMaxLayers).value_or(2);
  const bool has_bias = config.flag("use_expert_bias").value_or(true);
  const ExpertTraits traits{.router = "feed_forward.gate",
                            .published = "feed_forward.experts",
                            .converted = "feed_forward.switch_mlp",
                            .chosen_key = "num_experts_per_tok",
                            .width_key = "moe_intermediate_size",
                            .published_parts = kNumberedParts};
  return lfm2_model(decoder, [&](const Site& site) -> FeedForward {
    if (site.layer < dense_layers)
      return numbered_mlp(decoder, site, decoder.size("intermediate_size"), kUsualParts);
    op::Experts experts = bind_experts(decoder, traits, site, site.norm);
    score_by_sigmoid(decoder, has_bias ? site.prefix + "feed_forward.expert_bias" : "", experts.router);
    experts.router.sigmoid.value().epsilon = 1e-6F;
    return experts;
  });
}

}  // namespace ingot
