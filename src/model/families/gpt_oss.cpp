#include "model/families/families.hpp"
#include "model/layers/experts.hpp"

namespace ingot {

ModelSpec gpt_oss(const JsonField& config, Binder& binder) {
  config.refuse_null({"attention_bias", "sliding_window", "swiglu_alpha", "swiglu_limit"});
  if (constexpr double alpha = 1.702; config.number("swiglu_alpha", -1e6, 1e6).value_or(alpha) != alpha)
    config.refuse(ErrorCode::unsupported, "swiglu_alpha", "only 1.702 is supported");
  const bool bias = config.flag("attention_bias").value_or(true);
  const Traits traits{.default_max_positions = 131072,
                      .default_kv_heads = 8,
                      .default_head_size = 64,
                      .default_epsilon = 1e-5,
                      .rope = {.default_theta = 150'000,
                               .default_scaling = R"({"rope_type": "yarn", "factor": 32, "truncate": false,
                                                      "original_max_position_embeddings": 4096})"},
                      .qkv_bias = bias,
                      .output_bias = bias,
                      .activation = Activation::clamped_swiglu,  // whatever `hidden_act` says
                      .window = read_window(config, 128),
                      .full_interval = 2};
  const ExpertTraits experts{.router = "mlp.router",
                             .published = "mlp.experts",
                             .converted = "mlp.experts",
                             .chosen_key = "num_experts_per_tok",
                             .width_key = "intermediate_size",
                             .interleaved = true};
  const auto limit = static_cast<float>(config.number("swiglu_limit", 1e-3, 1e6).value_or(7));
  const Decoder decoder(config, traits, binder);
  const BindMixer attention = decoder.attention_layers(decoder.windows());
  return decoder.assemble(
      [&](const Site& site) {
        auto mixer = std::get<SoftmaxAttention>(attention(site));
        mixer.options.sinks = binder.vector(site.prefix + "self_attn.sinks", {mixer.options.heads}, 0);
        return mixer;
      },
      [&](const Site& site) {
        op::Experts routed = bind_experts(decoder, experts, site, site.norm);
        routed.limit = limit;
        return routed;
      });
}

}  // namespace ingot
