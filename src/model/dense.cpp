#include "model/dense.hpp"

#include <fmt/core.h>

#include <cmath>

#include "model/rope.hpp"

namespace ingot {
namespace {

// Far above any real model, and low enough that no width overflows an int.
constexpr int kMaxLayers = 1024;
constexpr int kMaxHeads = 1024;
constexpr int kMaxHeadSize = 4096;
constexpr int kMaxWidth = 1 << 20;
constexpr int kMaxVocabulary = 1 << 24;

struct Sizes {
  int layers;
  int vocabulary;
  int hidden;
  int intermediate;
  float epsilon;
};

int required_size(const JsonObject& config, const std::string& key, int most) {
  return config.require(key, config.integer(key, 1, most));
}

/// Options that transformers or mlx-lm, or the model's own code, would act on.
void refuse_unimplemented_options(const JsonObject& config) {
  for (const char* key :
       {"attention_chunk_size", "attn_logit_softcapping", "dual_chunk_attention_config",
        "final_logit_softcapping", "per_layer_config", "quantize_activations", "rope_interleaved",
        "rope_traditional", "use_bidirectional_attention", "use_mrope"}) {
    if (config.enabled(key)) config.refuse(ErrorCode::unsupported, key, "that option is not supported");
  }
  if (!config.flag("is_causal").value_or(true)) {
    config.refuse(ErrorCode::unsupported, "is_causal", "only causal attention is supported");
  }
  if (const std::string name = config.text("hidden_act").value_or("silu");
      name != "silu" && name != "swish") {
    config.refuse(ErrorCode::unsupported, "hidden_act", "only silu is supported");
  }
}

/// The heads, without RoPE, norms or a window.
AttentionOptions read_heads(const JsonObject& config, const DenseTraits& traits, int hidden) {
  const int heads = required_size(config, "num_attention_heads", kMaxHeads);
  const std::string kv_key = "num_key_value_heads";
  const int kv_heads =
      (config.contains(kv_key) ? config.integer(kv_key, 1, kMaxHeads) : traits.default_kv_heads)
          .value_or(heads);
  if (heads % kv_heads != 0) {
    config.refuse(ErrorCode::bad_checkpoint, kv_key,
                  fmt::format("num_attention_heads ({}) must be a multiple of {}", heads, kv_heads));
  }
  const int size =
      config.integer("head_dim", 1, kMaxHeadSize).value_or(traits.default_head_size.value_or(hidden / heads));
  if (size == 0 || size > kMaxHeadSize || size % 2 != 0) {
    config.refuse(ErrorCode::bad_checkpoint, "head_dim",
                  fmt::format("heads must have an even size from 2 to {}, not {}", kMaxHeadSize, size));
  }
  return {.heads = heads,
          .kv_heads = kv_heads,
          .head_size = size,
          .scale = static_cast<float>(1 / std::sqrt(size))};
}

/// The window of each layer.
std::vector<int> read_windows(const JsonObject& config, const DenseTraits& traits, int layers) {
  const auto types = config.texts("layer_types");
  if (types && std::ssize(*types) != layers) {
    config.refuse(ErrorCode::bad_checkpoint, "layer_types", fmt::format("num_hidden_layers is {}", layers));
  }
  std::vector<int> windows(layers);
  for (int i = 0; i < layers; ++i) {
    if (!types) {
      if (i >= traits.first_window_layer) windows[i] = traits.window;
    } else if ((*types)[i] == "sliding_attention") {
      if (traits.window == 0) {
        config.refuse(ErrorCode::unsupported, "layer_types",
                      "no sliding_window is in use for its sliding layers");
      }
      windows[i] = traits.window;
    } else if ((*types)[i] != "full_attention") {
      config.refuse(ErrorCode::unsupported, "layer_types", printable((*types)[i]) + " is not supported");
    }
  }
  return windows;
}

SoftmaxAttention bind_attention(Binder& binder, const std::string& prefix, const RmsNorm& input,
                                const Sizes& sizes, const DenseTraits& traits, AttentionOptions options) {
  const int queries = options.heads * options.head_size;
  const int keys = options.kv_heads * options.head_size;
  if (traits.head_norms) {
    options.query_norm = binder.norm(prefix + "q_norm", options.head_size, sizes.epsilon);
    options.key_norm = binder.norm(prefix + "k_norm", options.head_size, sizes.epsilon);
  }
  return {.query = binder.projection(prefix + "q_proj", queries, input, traits.qkv_bias),
          .key = binder.projection(prefix + "k_proj", keys, input, traits.qkv_bias),
          .value = binder.projection(prefix + "v_proj", keys, input, traits.qkv_bias),
          .output = binder.projection(prefix + "o_proj", sizes.hidden, queries, traits.output_bias),
          .options = std::move(options)};
}

GatedMlp bind_mlp(Binder& binder, const std::string& prefix, const RmsNorm& input, const Sizes& sizes,
                  bool has_bias) {
  return {.gate = binder.projection(prefix + "gate_proj", sizes.intermediate, input, has_bias),
          .up = binder.projection(prefix + "up_proj", sizes.intermediate, input, has_bias),
          .down = binder.projection(prefix + "down_proj", sizes.hidden, sizes.intermediate, has_bias)};
}

/// The embedding, the final norm and the head.
void bind_ends(Binder& binder, const Sizes& sizes, bool tie, ModelSpec& spec) {
  const std::string embedding = "model.embed_tokens";
  const bool tied = tie && binder.can_tie("lm_head", embedding);
  spec.final_norm = binder.norm("model.norm", sizes.hidden, sizes.epsilon);
  spec.head = binder.projection(tied ? embedding : "lm_head", sizes.vocabulary, spec.final_norm);
  spec.embedding =
      tied ? spec.head.weight : binder.projection(embedding, sizes.vocabulary, sizes.hidden).weight;
}

}  // namespace

ModelSpec dense_model(const JsonObject& config, const DenseTraits& traits, Binder& binder) {
  refuse_unimplemented_options(config);
  const Sizes sizes{.layers = required_size(config, "num_hidden_layers", kMaxLayers),
                    .vocabulary = required_size(config, "vocab_size", kMaxVocabulary),
                    .hidden = required_size(config, "hidden_size", kMaxWidth),
                    .intermediate = required_size(config, "intermediate_size", kMaxWidth),
                    .epsilon = static_cast<float>(config.number("rms_norm_eps", 0, 1).value_or(1e-6))};
  const int max_positions =
      config.integer("max_position_embeddings", 1, kMaxContextTokens).value_or(traits.default_max_positions);
  AttentionOptions attention = read_heads(config, traits, sizes.hidden);
  const RopeSettings rope = read_rope(config, attention.head_size, max_positions);
  attention.rope = rope.rope;
  const std::vector<int> windows = read_windows(config, traits, sizes.layers);

  ModelSpec spec{.context_tokens = rope.context_tokens};
  bind_ends(binder, sizes, config.flag("tie_word_embeddings").value_or(false), spec);
  for (int i = 0; i < sizes.layers; ++i) {
    const std::string prefix = fmt::format("model.layers.{}.", i);
    attention.window = windows[i];
    Layer& layer = spec.layers.emplace_back();
    layer.mixer_norm = binder.norm(prefix + "input_layernorm", sizes.hidden, sizes.epsilon);
    layer.mixer = bind_attention(binder, prefix + "self_attn.", layer.mixer_norm, sizes, traits, attention);
    layer.feed_forward_norm = binder.norm(prefix + "post_attention_layernorm", sizes.hidden, sizes.epsilon);
    layer.feed_forward = bind_mlp(binder, prefix + "mlp.", layer.feed_forward_norm, sizes, traits.mlp_bias);
  }
  return spec;
}

int read_window(const JsonObject& config) {
  if (!config.contains("sliding_window")) return 4096;
  return config.integer("sliding_window", 1, kMaxContextTokens).value_or(0);
}

}  // namespace ingot
