#include "model/layers/decoder.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/encodings.hpp"

namespace ingot {
namespace {

void check_activation(const JsonField& config, Activation activation) {
  const bool gelu = activation == Activation::gelu_tanh;
  const std::string key = gelu ? "hidden_activation" : "hidden_act";
  const std::string usual = gelu ? "gelu_pytorch_tanh" : "silu";
  config.refuse_null({key});
  if (const std::string name = config.text(key).value_or(usual); name != usual && (gelu || name != "swish")) {
    config.refuse(ErrorCode::unsupported, key, fmt::format("only {} is supported", usual));
  }
}

/// Options that transformers or mlx-lm, or the model's own code, would act on.
void refuse_unimplemented_options(const JsonField& config, const Traits& traits) {
  for (const char* key :
       {"attention_chunk_size", "attn_logit_softcapping", "dual_chunk_attention_config",
        "final_logit_softcapping", "llama_4_scaling", "per_layer_config", "quantize_activations",
        "rope_interleaved", "rope_traditional", "use_bidirectional_attention", "use_mrope"}) {
    if (config.enabled(key) && std::count(traits.own_options.begin(), traits.own_options.end(), key) == 0) {
      config.refuse(ErrorCode::unsupported, key, "that option is not supported");
    }
  }
  if (!config.flag("is_causal").value_or(true)) {
    config.refuse(ErrorCode::unsupported, "is_causal", "only causal attention is supported");
  }
}

/// Dual chunk attention is plain attention within its first chunk, so the context ends there.
int within_first_chunk(const JsonField& config, int context_tokens) {
  const std::string key = "dual_chunk_attention_config";
  if (!config.enabled(key)) return context_tokens;
  const JsonField chunks = config[key].object();
  const int chunk = chunks["chunk_size"].integer(1, kMaxContextTokens);
  // Scores are scaled up beyond this, unless it is 0.
  const int trained = chunks.integer("original_max_position_embeddings", 0, kMaxContextTokens).value_or(0);
  return std::min({context_tokens, chunk, trained > 0 ? trained : chunk});
}

}  // namespace

Decoder::Decoder(const JsonField& whole_config, Traits family_traits, Binder& model_binder)
    : config(text_config(whole_config)),
      traits(std::move(family_traits)),
      binder(model_binder),
      layers(traits.layers ? *traits.layers : size("num_hidden_layers", kMaxLayers)),
      vocabulary(size("vocab_size", kMaxVocabulary, traits.default_vocabulary)),
      hidden(size("hidden_size")),
      max_positions(config.integer("max_position_embeddings", 1, kMaxContextTokens)
                        .value_or(traits.default_max_positions)),
      epsilon(
          static_cast<float>(config.number(traits.names.epsilon_key, 0, 1).value_or(traits.default_epsilon))),
      tie_(whole_config.flag("tie_word_embeddings")
               .value_or(config.flag("tie_word_embeddings").value_or(traits.default_tied))) {
  for (const JsonField* level : {&whole_config, &config}) refuse_unimplemented_options(*level, traits);
  config.refuse_null({"max_position_embeddings", traits.names.epsilon_key});
  if (traits.default_tied && !whole_config["tie_word_embeddings"]) {
    for (const JsonField* level : {&whole_config, &config}) level->refuse_null({"tie_word_embeddings"});
  }
  if (traits.activation != Activation::clamped_swiglu) check_activation(config, traits.activation);
}

int Decoder::size(const std::string& key, int most, std::optional<int> absent) const {
  return absent && !config.contains(key) ? *absent : config[key].integer(1, most);
}

std::optional<std::vector<bool>> Decoder::layers_of_kind(const std::string& kind,
                                                         const std::vector<std::string>& full) const {
  const auto types = config.texts("layer_types");
  if (!types) return std::nullopt;
  if (std::ssize(*types) != layers) {
    config.refuse(ErrorCode::bad_checkpoint, "layer_types", fmt::format("num_hidden_layers is {}", layers));
  }
  std::vector<bool> matches;
  for (const std::string& type : *types) {
    if (type != kind && type != "full_attention" && std::ranges::count(full, type) == 0) {
      config.refuse(ErrorCode::unsupported, "layer_types", printable(type) + " is not supported");
    }
    matches.push_back(type == kind);
  }
  return matches;
}

std::vector<int> Decoder::windows() const {
  const std::optional<std::vector<bool>> listed = layers_of_kind("sliding_attention");
  std::vector<int> windows(layers);
  for (int i = 0; i < layers; ++i) {
    const bool full =
        i < traits.first_window_layer || (traits.full_interval > 0 && (i + 1) % traits.full_interval == 0);
    if (listed ? !(*listed)[i] : full) continue;
    if (listed && traits.window == 0) {
      config.refuse(ErrorCode::unsupported, "layer_types",
                    "no sliding_window is in use for its sliding layers");
    }
    windows[i] = traits.window;
  }
  return windows;
}

AttentionOptions Decoder::heads(const std::optional<JsonField>& overrides) const {
  const std::string kv_key = "num_key_value_heads";
  const JsonField& kv_level = overrides && overrides->enabled(kv_key) ? *overrides : config;
  const JsonField& size_level = overrides && overrides->enabled("head_dim") ? *overrides : config;
  const int count = size("num_attention_heads", kMaxHeads, traits.default_heads);
  const int kv_heads =
      (kv_level.contains(kv_key) ? kv_level.integer(kv_key, 1, kMaxHeads) : traits.default_kv_heads)
          .value_or(count);
  if (count % kv_heads != 0) {
    kv_level.refuse(ErrorCode::bad_checkpoint, kv_key,
                    fmt::format("num_attention_heads ({}) must be a multiple of {}", count, kv_heads));
  }
  const int head_size = size_level.integer("head_dim", 1, kMaxHeadSize)
                            .value_or(traits.default_head_size.value_or(hidden / count));
  if (head_size == 0 || head_size > kMaxHeadSize || head_size % 2 != 0) {
    size_level.refuse(
        ErrorCode::bad_checkpoint, "head_dim",
        fmt::format("heads must have an even size from 2 to {}, not {}", kMaxHeadSize, head_size));
  }
  return {.heads = count,
          .kv_heads = kv_heads,
          .head_size = head_size,
          .scale = static_cast<float>(1 / std::sqrt(head_size))};
}

RmsNorm Decoder::norm(const std::string& module, int width, float typical) const {
  const std::string name = module + ".weight";
  return {traits.zero_centred ? binder.zero_centred_gain(name, width) : binder.vector(name, {width}, typical),
          epsilon};
}

RmsNorm Decoder::residual_norm(const std::string& module) const {
  return traits.residual_norms ? norm(module, hidden) : RmsNorm{};
}

SoftmaxAttention Decoder::attention(const Site& site, AttentionOptions options, bool keys_as_values) const {
  const std::string prefix = site.prefix + traits.names.attention;
  const bool stores = options.shared_cache < 0;
  const int queries = options.heads * options.head_size;
  const Shape keys{int64_t{options.kv_heads} * options.head_size, hidden};
  const MatrixOptions input{.input_gain = site.norm.weight, .bias = traits.qkv_bias};
  options.gated = traits.gated_attention;
  if (traits.head_norms) options.query_norm = norm(prefix + traits.names.query_norm, options.head_size);
  if (traits.head_norms && stores) options.key_norm = norm(prefix + traits.names.key_norm, options.head_size);

  const Projection query =
      binder.projection(prefix + "q_proj", {options.gated ? 2 * queries : queries, hidden}, input);
  std::vector<Projection> inputs{
      options.gated ? select_outputs(query, 2 * options.head_size, 0, options.head_size) : query};
  if (stores) {
    inputs.push_back(binder.projection(prefix + "k_proj", keys, input));
    inputs.push_back(keys_as_values ? inputs.back() : binder.projection(prefix + "v_proj", keys, input));
  } else {
    binder.skip(prefix + traits.names.key_norm, {options.head_size});
    binder.skip(prefix + "k_proj", keys);
    if (!keys_as_values) binder.skip(prefix + "v_proj", keys);
  }
  if (options.gated)
    inputs.push_back(select_outputs(query, 2 * options.head_size, options.head_size, options.head_size));
  return {.inputs = std::move(inputs),
          .output = binder.projection(prefix + traits.names.output, {hidden, queries},
                                      {.bias = traits.output_bias, .role = Role::mixer_output}),
          .options = std::move(options)};
}

GatedMlp Decoder::mlp(const std::string& module, const RmsNorm& input, int width) const {
  const MatrixOptions options{.input_gain = input.weight, .bias = traits.mlp_bias};
  return {.gate = binder.projection(module + ".gate_proj", {width, hidden}, options),
          .up = binder.projection(module + ".up_proj", {width, hidden}, options),
          .down = binder.projection(module + ".down_proj", {hidden, width}, {.bias = traits.mlp_bias}),
          .activation = traits.activation};
}

GatedMlp Decoder::mlp(const Site& site) const {
  return mlp(site.prefix + "mlp", site.norm, size("intermediate_size"));
}

ModelSpec Decoder::ends() const {
  const std::string embedding = traits.names.embedding;
  const bool tied = tie_ && binder.can_tie("lm_head", embedding);
  ModelSpec spec{.final_norm = residual_norm(traits.names.final_norm), .context_tokens = max_positions};
  spec.head = binder.projection(tied ? embedding : "lm_head", {vocabulary, hidden},
                                {.input_gain = spec.final_norm.weight, .role = Role::vocabulary});
  // An update to a tied head leaves the embedding alone.
  if (tied) spec.head.updates = binder.updates("lm_head", {vocabulary, hidden}, spec.head.weight);
  spec.embedding =
      tied ? spec.head.weight
           : binder.projection(embedding, {vocabulary, hidden}, {.role = Role::vocabulary}).weight;
  return spec;
}

BindMixer Decoder::attention_layers(const std::vector<int>& layer_windows) const {
  AttentionOptions common = heads();
  const RopeSettings settings = read_rope(config, common.head_size, max_positions, traits.rope);
  common.rope = settings.rope;
  common.growth = settings.growth;
  return [this, common, layer_windows](const Site& site) {
    AttentionOptions options = common;
    options.window = layer_windows[site.layer];
    return attention(site, std::move(options));
  };
}

Layer Decoder::layer(int index, const std::string& prefix, const BindMixer& mixer,
                     const BindFeedForward& feed_forward) const {
  Layer bound;
  bound.mixer_norm = residual_norm(prefix + traits.names.mixer_norm);
  bound.mixer = mixer({index, prefix, bound.mixer_norm});
  bound.feed_forward_norm = residual_norm(prefix + traits.names.feed_forward_norm);
  bound.feed_forward = feed_forward({index, prefix, bound.feed_forward_norm});
  return bound;
}

ModelSpec Decoder::assemble(const BindMixer& mixer, const BindFeedForward& feed_forward) const {
  ModelSpec spec = ends();
  const RopeSettings rope = read_rope(config, heads().head_size, max_positions, traits.rope);
  spec.context_tokens = within_first_chunk(config, rope.context_tokens);
  spec.longest_short = rope.longest_short;
  for (int i = 0; i < layers; ++i) spec.layers.push_back(layer(i, layer_prefix(i), mixer, feed_forward));
  return spec;
}

JsonField text_config(const JsonField& config) {
  return config.object("text_config").value_or(config);
}

std::string layer_prefix(int layer) {
  return fmt::format("model.layers.{}.", layer);
}

int read_window(const JsonField& config, int absent) {
  if (!config.contains("sliding_window")) return absent;
  return config.integer("sliding_window", 1, kMaxContextTokens).value_or(0);
}

ModelSpec dense_model(const JsonField& config, const Traits& traits, Binder& binder) {
  const Decoder decoder(config, traits, binder);
  return decoder.assemble(decoder.attention_layers(decoder.windows()),
                          [&](const Site& site) { return decoder.mlp(site); });
}

}  // namespace ingot
