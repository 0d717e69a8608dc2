// Routed experts, in each of the layouts that they are published in.
#pragma once

#include <array>

#include "model/layers/decoder.hpp"

namespace ingot {

using PartNames = std::array<const char*, 3>;
inline constexpr PartNames kUsualParts = {".gate_proj", ".up_proj", ".down_proj"};

/// A family's experts. Names count from a layer's prefix.
struct ExpertTraits {
  std::string router;
  std::string published;   // the module that holds them, as the publisher names it
  std::string converted;   // and as mlx-lm does
  std::string chosen_key;  // the config's, for the experts that a token takes
  std::string width_key;
  /// With biases, gate and up rows in turn, and either MXFP4 or transposed floats: as in gpt-oss.
  bool interleaved = false;
  /// What each expert's gate, up and down are called in those two modules. Without a gate, up is squared.
  PartNames published_parts = kUsualParts;
  PartNames converted_parts = kUsualParts;
  Role router_role = Role::router;
  std::optional<int> channels;  // that the experts read and write, if not all the hidden ones
};

/// The number of experts in a layer, under any of its names.
int count_experts(const Decoder& decoder);

/// `router_norm` gives the router's input.
op::Experts bind_experts(const Decoder& decoder, const ExpertTraits& traits, const Site& site,
                         const RmsNorm& router_norm);

/// Makes a router score by sigmoids, with the config's groups, renormalizing and scale. `bias` names a
/// tensor, unless it is empty.
void score_by_sigmoid(const Decoder& decoder, const std::string& bias, Router& router);

/// An MLP as the expert that every row takes. Without a `logit`, its weight is 1.
op::Experts::Shared shared_expert(const GatedMlp& mlp, const Projection& logit = {});

/// The feed-forwards of Qwen's routed models: experts, except in the layers that the config keeps dense.
BindFeedForward qwen_experts(const Decoder& decoder, bool renormalize, bool has_shared_expert);

}  // namespace ingot
