// Qwen4: Qwen3.5's routed model with several residual streams, indexed attention and hashed n-grams.
#include <fmt/core.h>

#include "model/families/families.hpp"
#include "model/layers/experts.hpp"
#include "model/layers/gated_delta.hpp"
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

BlockIndex read_index(const Decoder& decoder, const Rope& rope) {
  const JsonField& config = decoder.config;
  const BlockIndex index{.tokens = decoder.size("indexer_compress_ratio", kMaxWidth, 4),
                         .key_size = decoder.size("indexer_head_dim", kMaxHeadSize, 256)};
  if (decoder.size("indexer_kv_heads", kMaxHeads, 1) != 1)
    config.refuse(ErrorCode::unsupported, "indexer_kv_heads", "an indexer has one key head");
  if (kMostBlockTokens % index.tokens != 0 || index.key_size % index.tokens != 0) {
    config.refuse(ErrorCode::unsupported, "indexer_compress_ratio",
                  fmt::format("it must divide {} and indexer_head_dim", kMostBlockTokens));
  }
  if (const auto turned = 2 * std::ssize(rope.frequencies); turned > index.key_size) {
    config.refuse(ErrorCode::bad_checkpoint, "indexer_head_dim",
                  fmt::format("RoPE turns {} channels of each head", turned));
  }
  return index;
}

void add_indexer(const Decoder& decoder, const std::string& module, SoftmaxAttention& attention) {
  const BlockIndex index = attention.options.index = read_index(decoder, attention.options.rope);
  const int heads = decoder.size("indexer_n_heads", kMaxHeads, 4);
  const int budget = decoder.size("indexer_budget", kMaxWidth, 2048);
  if (budget % index.tokens != 0) {
    decoder.config.refuse(ErrorCode::bad_checkpoint, "indexer_budget",
                          "it must be a multiple of indexer_compress_ratio");
  }
  const Shape shape{int64_t{heads + 1} * index.key_size, decoder.hidden};
  const Projection input =
      decoder.binder.projection(module + "index_qk_proj", shape, {.role = Role::float_router});
  const op::ChooseBlocks choose{.heads = heads,
                                .chosen = budget / index.tokens,
                                .query_norm = decoder.norm(module + "q_layernorm", index.key_size),
                                .key_norm = decoder.norm(module + "k_layernorm", index.key_size)};
  attention.indexer = Indexer{input, choose};
}

/// Also binds the `norm` that goes with them.
StreamGates bind_gates(const Decoder& decoder, const std::string& module, int streams, bool injects,
                       RmsNorm& norm) {
  Binder& binder = decoder.binder;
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

}  // namespace

ModelSpec qwen4_moe(const JsonField& whole_config, Binder& binder) {
  const JsonField config = text_config(whole_config);
  const bool bias = config.flag("attention_bias").value_or(false);
  const Decoder decoder(whole_config,
                        {.default_max_positions = 32768,
                         .default_kv_heads = 2,
                         .default_head_size = 256,
                         .rope = RopeTraits{.default_fraction = 1, .has_image_axes = true},
                         .qkv_bias = bias,
                         .output_bias = bias,
                         .head_norms = true,
                         .gated_attention = true,
                         .zero_centred = !has_ones_added(config, binder),
                         .residual_norms = false},
                        binder);
  const std::vector<bool> is_delta = delta_layers(decoder, "indexed_attention");
  const BindMixer attention = decoder.attention_layers(std::vector<int>(decoder.layers));
  const auto mixer = [&](const Site& site) -> Mixer {
    if (is_delta[site.layer]) {
      DeltaMixer delta = bind_delta(decoder, site, DeltaInputs::separate);
      delta.delta.gate = read_output_gate(config);
      return delta;
    }
    auto indexed = std::get<SoftmaxAttention>(attention(site));
    add_indexer(decoder, site.prefix + "self_attn.indexer.", indexed);
    return indexed;
  };
  config.refuse_null({"norm_topk_prob", "hc_count"});
  const bool renormalize = config.flag("norm_topk_prob").value_or(true);
  ModelSpec spec = decoder.assemble(mixer, qwen_experts(decoder, renormalize, /*has_shared_expert=*/true));

  const int streams = spec.streams = config.integer("hc_count", 2, kMaxStreams).value_or(4);
  for (int i = 0; i < decoder.layers; ++i) {
    Layer& layer = spec.layers[i];
    const std::string prefix = layer_prefix(i);
    layer.mixer_gates =
        bind_gates(decoder, prefix + "attn_hyper_connection", streams, true, layer.mixer_norm);
    layer.feed_forward_gates =
        bind_gates(decoder, prefix + "mlp_hyper_connection", streams, true, layer.feed_forward_norm);
  }
  spec.final_gates = bind_gates(decoder, "model.hyper_connection_mixer", streams, false, spec.final_norm);
  add_ngram_inputs(decoder, spec);
  return spec;
}

}  // namespace ingot
