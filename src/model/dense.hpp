// The decoder that Llama and its descendants share: softmax attention and a gated MLP in every layer.
#pragma once

#include <optional>

#include "checkpoint/json_object.hpp"
#include "model/binder.hpp"
#include "model/spec.hpp"

namespace ingot {

/// What sets a family apart. The `default_` values are transformers' for keys that a config leaves out.
struct DenseTraits {
  int default_max_positions = 0;
  std::optional<int> default_kv_heads;   // otherwise one for each query head
  std::optional<int> default_head_size;  // otherwise the hidden size over the heads
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool head_norms = false;     // of each query and key head
  int window = 0;              // of the sliding layers; 0 if there can be none
  int first_window_layer = 0;  // where those start, unless `layer_types` lists them
};

ModelSpec dense_model(const JsonObject& config, const DenseTraits& traits, Binder& binder);

/// `sliding_window`, which is 4,096 if the key is absent, and 0 if it is null.
int read_window(const JsonObject& config);

}  // namespace ingot
