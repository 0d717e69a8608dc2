// What the families share: the settings that they all read, and the modules that they all name alike.
#pragma once

#include <functional>
#include <optional>

#include "base/json_field.hpp"
#include "model/binder.hpp"
#include "model/layers/rope.hpp"
#include "model/spec.hpp"

namespace ingot {

// Far above any real model, and low enough that no width overflows an int.
constexpr int kMaxLayers = 1024;
constexpr int kMaxHeads = 1024;
constexpr int kMaxHeadSize = 4096;
constexpr int kMaxWidth = 1 << 20;
constexpr int kMaxVocabulary = 1 << 24;

/// What a family calls the modules and keys that all have. Those of a layer count from its prefix.
struct Names {
  const char* epsilon_key = "rms_norm_eps";
  const char* embedding = "model.embed_tokens";
  const char* final_norm = "model.norm";
  const char* mixer_norm = "input_layernorm";
  const char* feed_forward_norm = "post_attention_layernorm";
  const char* attention = "self_attn.";
  // Within the attention.
  const char* output = "o_proj";
  const char* query_norm = "q_norm";
  const char* key_norm = "k_norm";
};

/// What sets a family apart. The `default_` values are transformers' for keys that a config leaves out.
struct Traits {
  int default_max_positions = 0;
  std::optional<int> default_vocabulary;  // otherwise required
  std::optional<int> default_heads;       // likewise
  std::optional<int> default_kv_heads;    // otherwise one for each query head
  std::optional<int> default_head_size;   // otherwise the hidden size over the heads
  double default_epsilon = 1e-6;
  bool default_tied = false;
  RopeTraits rope;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool head_norms = false;       // of each query and key head
  bool gated_attention = false;  // q_proj gives each head's query and then its gate
  bool zero_centred = false;     // norms multiply by 1 + w
  bool residual_norms = true;    // if not, the family binds what precedes each mixer, feed-forward and head
  Activation activation = Activation::silu;
  int window = 0;                        // of the sliding layers; 0 if there can be none
  int first_window_layer = 0;            // where those start, unless `layer_types` lists them,
  int full_interval = 0;                 // but if this is n, every nth layer is a full one
  std::vector<std::string> own_options;  // which the family reads, though others refuse them
  Names names;
  std::optional<int> layers;  // if another key than `num_hidden_layers` gives them
};

/// Where a mixer or a feed-forward goes.
struct Site {
  int layer = 0;
  std::string prefix;  // of its layer, such as "model.layers.0."
  RmsNorm norm;        // that gives its input
};

using BindMixer = std::function<Mixer(const Site&)>;
using BindFeedForward = std::function<FeedForward(const Site&)>;

class Decoder {
 public:
  Decoder(const JsonField& whole_config, Traits family_traits, Binder& model_binder);

  /// A key from 1 to `most`. It is required unless there is a value for when it is `absent`.
  int size(const std::string& key, int most = kMaxWidth, std::optional<int> absent = std::nullopt) const;
  /// For each layer, whether `layer_types` makes it a `kind` rather than full attention; nothing if that key
  /// is absent. `full` has other names for full attention.
  std::optional<std::vector<bool>> layers_of_kind(const std::string& kind,
                                                  const std::vector<std::string>& full = {}) const;
  /// The window of each layer.
  std::vector<int> windows() const;
  /// The heads, without RoPE, norms or a window. What `overrides` has wins over the config.
  AttentionOptions heads(const std::optional<JsonField>& overrides = std::nullopt) const;

  RmsNorm norm(const std::string& module, int width, float typical = 1) const;
  /// `keys_as_values` is for a layer without a v_proj.
  SoftmaxAttention attention(const Site& site, AttentionOptions options, bool keys_as_values = false) const;
  GatedMlp mlp(const std::string& module, const RmsNorm& input, int width) const;
  /// A layer's "mlp", of `intermediate_size`.
  GatedMlp mlp(const Site& site) const;

  /// A model with its embedding, final norm and head, and no layer yet.
  ModelSpec ends() const;
  /// Attention with the config's heads and RoPE.
  BindMixer attention_layers(const std::vector<int>& layer_windows) const;
  /// A layer that is Llama's but for what the two functions bind.
  Layer layer(int index, const std::string& prefix, const BindMixer& mixer,
              const BindFeedForward& feed_forward) const;
  /// A whole model of such layers.
  ModelSpec assemble(const BindMixer& mixer, const BindFeedForward& feed_forward) const;

  const JsonField config;  // the decoder's own
  const Traits traits;
  Binder& binder;
  const int layers;
  const int vocabulary;
  const int hidden;
  const int max_positions;
  const float epsilon;

 private:
  RmsNorm residual_norm(const std::string& module) const;

  bool tie_;
};

/// `text_config` if the model has one, or else the whole.
JsonField text_config(const JsonField& config);

/// Such as "model.layers.0.".
std::string layer_prefix(int layer);

/// `sliding_window`, which is `absent` if the key is, and 0 if it is null.
int read_window(const JsonField& config, int absent = 4096);

/// Softmax attention and a gated MLP in every layer.
ModelSpec dense_model(const JsonField& config, const Traits& traits, Binder& binder);

}  // namespace ingot
