// Qwen4: Qwen3.5's routed model with several residual streams, indexed attention and hashed n-grams.
#include "model/families/families.hpp"
#include "model/layers/experts.hpp"
#include "model/layers/gated_delta.hpp"
#include "model/layers/indexed_attention.hpp"
#include "model/layers/ngrams.hpp"

namespace ingot {
namespace {

constexpr int kMaxStreams = 64;

Activation read_output_gate(const JsonField& config) {
  const std::string key = "output_gate_type";
  const std::string name = config.enabled(key) ? config[key].string() : "silu";
  if (name != "silu" && name != "sigmoid")
    config.refuse(ErrorCode::unsupported, key, "only silu and sigmoid are supported");
  return name == "silu" ? Activation::silu : Activation::sigmoid;
}

int count_streams(const Decoder& decoder) {
  return decoder.config.integer("hc_count", 2, kMaxStreams).value_or(4);
}

/// Also binds the `norm` that goes with them.
StreamGates bind_gates(const Decoder& decoder, const std::string& module, bool injects, RmsNorm& norm) {
  Binder& binder = decoder.binder;
  const int streams = count_streams(decoder);
  const int all = streams * decoder.hidden;
  const int rank = decoder.size("hc_lowrank", kMaxWidth, 320);
  norm = decoder.norm(module + ".hc_norm", all);
  StreamGates gates{.down = binder.projection(module + ".input_mix_weight_down", {rank, all}, {norm.weight}),
                    .up = binder.projection(module + ".input_mix_weight_up", {all, rank})};
  if (injects) {
    gates.inject = binder.projection(module + ".block_inject_weight", {streams, all},
                                     {.input_gain = norm.weight, .role = Role::router});
  }
  return gates;
}

void add_gates(const Decoder& decoder, const std::string& prefix, Layer& layer) {
  layer.mixer_gates = bind_gates(decoder, prefix + "attn_hyper_connection", true, layer.mixer_norm);
  layer.feed_forward_gates =
      bind_gates(decoder, prefix + "mlp_hyper_connection", true, layer.feed_forward_norm);
}

/// Unlike Qwen3.5's, its norms lack their 1 in MLX's layout too.
Decoder make_decoder(const JsonField& whole_config, Binder& binder) {
  const JsonField config = text_config(whole_config);
  config.refuse_null({"norm_topk_prob", "hc_count"});
  const bool bias = config.flag("attention_bias").value_or(false);
  return {whole_config,
          {.default_max_positions = 32768,
           .default_kv_heads = 2,
           .default_head_size = 256,
           .rope = RopeTraits{.default_fraction = 1, .has_image_axes = true},
           .qkv_bias = bias,
           .output_bias = bias,
           .head_norms = true,
           .gated_attention = true,
           .zero_centred = true,
           .residual_norms = false},
          binder};
}

BindFeedForward experts_of(const Decoder& decoder) {
  const bool renormalize = decoder.config.flag("norm_topk_prob").value_or(true);
  return qwen_experts(decoder, renormalize, /*has_shared_expert=*/true);
}

}  // namespace

ModelSpec qwen4_moe(const JsonField& config, Binder& binder) {
  const Decoder decoder = make_decoder(config, binder);
  const std::vector<bool> is_delta = delta_layers(decoder, {"indexed_attention", "qwen_sparse_attention"});
  const BindMixer attention = indexed_attention(decoder);
  const auto mixer = [&](const Site& site) -> Mixer {
    if (!is_delta[site.layer]) return attention(site);
    DeltaMixer delta = bind_delta(decoder, site, DeltaInputs::separate);
    delta.delta.gate = read_output_gate(decoder.config);
    return delta;
  };
  ModelSpec spec = decoder.assemble(mixer, experts_of(decoder));
  spec.streams = count_streams(decoder);
  for (int i = 0; i < decoder.layers; ++i) add_gates(decoder, layer_prefix(i), spec.layers[i]);
  spec.final_gates = bind_gates(decoder, "model.hyper_connection_mixer", false, spec.final_norm);
  add_ngram_inputs(decoder, spec);
  return spec;
}

/// Of several such layers only the first is bound, and it makes every guess.
DraftLayer qwen4_moe_draft(const JsonField& config, Binder& binder) {
  const Decoder decoder = make_decoder(config, binder);
  const int hidden = decoder.hidden;
  const int streams = count_streams(decoder);
  DraftLayer draft;
  draft.embedding_norm = decoder.norm("mtp.pre_fc_norm_embedding", hidden);
  draft.hidden_norm = decoder.norm("mtp.pre_fc_norm_hidden", streams * hidden);
  // vLLM and SGLang define the layer of qwen4_exp, and norm its streams as one. transformers defines that of
  // qwen4_moe, and norms each.
  draft.hidden_norm_groups = config["model_type"].string().starts_with("qwen4_exp") ? 1 : streams;
  draft.projection = binder.projection("mtp.fc_embedding", {hidden, hidden});
  draft.hidden_projection = binder.projection("mtp.fc_hidden", {hidden, hidden}).weight;
  draft.layer = decoder.layer(0, "mtp.layers.0.", indexed_attention(decoder), experts_of(decoder));
  add_gates(decoder, "mtp.layers.0.", draft.layer);
  draft.gates = bind_gates(decoder, "mtp.hyper_connection_mixer", false, draft.norm);
  return draft;
}

}  // namespace ingot
