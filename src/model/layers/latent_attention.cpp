#include "model/layers/latent_attention.hpp"

#include <cmath>

namespace ingot {
namespace {

constexpr float kLatentEpsilon = 1e-6F;  // transformers passes `rms_norm_eps` to neither of the inner norms.

/// All but the first are channels of a head.
struct LatentSizes {
  explicit LatentSizes(const Decoder& decoder)
      : heads(decoder.size("num_attention_heads", kMaxHeads)),
        latent(decoder.size("kv_lora_rank", kMaxHeadSize)),
        turning(decoder.size("qk_rope_head_dim", kMaxHeadSize)),
        still(decoder.size("qk_nope_head_dim", kMaxHeadSize)),
        value(decoder.size("v_head_dim", kMaxHeadSize)),
        interleaved(decoder.config.flag("rope_interleave").value_or(true)) {
    if (turning % 2 != 0)
      decoder.config.refuse(ErrorCode::bad_checkpoint, "qk_rope_head_dim", "it must be even");
  }

  /// For a head that is stored as `others` channels and then the turning ones. It puts those first, in the
  /// two halves that `Rope` pairs.
  std::vector<int> turning_first(int others) const {
    std::vector<int> order;
    const int pairs = turning / 2;
    for (int i = 0; i < turning; ++i) order.push_back(others + (interleaved ? i % pairs * 2 + i / pairs : i));
    for (int i = 0; i < others; ++i) order.push_back(i);
    return order;
  }

  int heads;
  int latent;
  int turning;
  int still;
  int value;
  bool interleaved;
};

void bind_latent_queries(const Decoder& decoder, const Site& site, const LatentSizes& sizes,
                         LatentAttention& attention) {
  Binder& binder = decoder.binder;
  const std::string prefix = site.prefix + "self_attn.";
  const int width = sizes.heads * (sizes.still + sizes.turning);
  Projection queries;
  if (const std::optional<int> rank = decoder.config.integer("q_lora_rank", 1, kMaxWidth)) {
    attention.query_latent =
        binder.projection(prefix + "q_a_proj", {*rank, decoder.hidden}, {.input_gain = site.norm.weight});
    attention.query_norm = {decoder.norm(prefix + "q_a_layernorm", *rank).weight, kLatentEpsilon};
    queries =
        binder.projection(prefix + "q_b_proj", {width, *rank}, {.input_gain = attention.query_norm.weight});
  } else {
    queries = binder.projection(prefix + "q_proj", {width, decoder.hidden}, {.input_gain = site.norm.weight});
  }
  attention.queries = reorder_outputs(queries, sizes.turning_first(sizes.still));
}

/// Publishers store the maps from the latent to each head's key and value as one matrix. mlx-lm and GGUF
/// store them apart, with the first transposed, since it is applied to the queries instead.
void bind_head_maps(Binder& binder, const std::string& prefix, const LatentSizes& sizes,
                    LatentAttention& attention) {
  const Shape to_latent{sizes.heads, sizes.latent, sizes.still};
  const Shape to_values{sizes.heads, sizes.value, sizes.latent};
  attention.to_latent = {.heads = sizes.heads, .passed = sizes.turning};
  attention.to_values = {.heads = sizes.heads};
  if (binder.has(prefix + "embed_q.weight")) {
    attention.to_latent.weight = binder.projection(prefix + "embed_q", to_latent).weight;
    attention.to_values.weight = binder.projection(prefix + "unembed_out", to_values).weight;
    return;
  }
  const int period = sizes.still + sizes.value;
  const WeightPtr both =
      binder.stored_matrix(prefix + "kv_b_proj.weight", {int64_t{sizes.heads} * period, sizes.latent});
  const WeightPtr keys =
      binder.transposer().transposed(select_rows(both, period, 0, sizes.still), sizes.heads);
  attention.to_latent.weight =
      binder.adopt_matrix(prefix + "embed_q", to_latent, keys, {.role = Role::experts});
  attention.to_values.weight = binder.adopt_matrix(prefix + "unembed_out", to_values,
                                                   select_rows(both, period, sizes.still, sizes.value), {});
}

}  // namespace

BindMixer latent_attention_layers(const Decoder& decoder) {
  const JsonField& config = decoder.config;
  if (config.enabled("attention_bias"))
    config.refuse(ErrorCode::unsupported, "attention_bias", "that option is not supported");
  const LatentSizes sizes(decoder);
  const int cached = sizes.turning + sizes.latent;
  const double gain = read_yarn_query_gain(config);
  const AttentionOptions options{.heads = sizes.heads,
                                 .kv_heads = 1,
                                 .head_size = cached,
                                 .scale = static_cast<float>(gain / std::sqrt(sizes.still + sizes.turning)),
                                 .rope = read_rope(config, sizes.turning, decoder.max_positions).rope,
                                 .latent = sizes.latent};
  return [&decoder, sizes, cached, options](const Site& site) {
    Binder& binder = decoder.binder;
    const std::string prefix = site.prefix + "self_attn.";
    LatentAttention attention{.options = options};
    bind_latent_queries(decoder, site, sizes, attention);
    const Projection stored = binder.projection(prefix + "kv_a_proj_with_mqa", {cached, decoder.hidden},
                                                {.input_gain = site.norm.weight});
    const Projection key = reorder_outputs(stored, sizes.turning_first(sizes.latent));
    attention.turning_key = select_outputs(key, cached, 0, sizes.turning);
    attention.latent = select_outputs(stored, cached, 0, sizes.latent);
    attention.options.value_norm = {decoder.norm(prefix + "kv_a_layernorm", sizes.latent).weight,
                                    kLatentEpsilon};
    bind_head_maps(binder, prefix, sizes, attention);
    attention.output =
        binder.projection(prefix + "o_proj", {decoder.hidden, int64_t{sizes.heads} * sizes.value},
                          {.role = Role::mixer_output});
    return attention;
  };
}

}  // namespace ingot
