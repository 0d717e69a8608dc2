// Routed experts, in each of the layouts that they are published in.
#pragma once

#include "model/layers/decoder.hpp"

namespace ingot {

/// A family's experts. Names count from a layer's prefix.
struct ExpertTraits {
  std::string router;
  std::string published;   // the module that holds them, as the publisher names it
  std::string converted;   // and as mlx-lm does
  std::string chosen_key;  // the config's, for the experts that a token takes
  std::string width_key;
  /// With biases, gate and up rows in turn, and either MXFP4 or transposed floats: as in gpt-oss.
  bool interleaved = false;
};

/// The number of experts in a layer, under either of its names.
int count_experts(const Decoder& decoder);

/// `router_norm` gives the router's input.
op::Experts bind_experts(const Decoder& decoder, const ExpertTraits& traits, const Site& site,
                         const RmsNorm& router_norm);

/// The feed-forwards of Qwen's routed models: experts, except in the layers that the config keeps dense.
BindFeedForward qwen_experts(const Decoder& decoder, bool renormalize, bool has_shared_expert);

}  // namespace ingot
