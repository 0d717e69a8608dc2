#pragma once

#include "base/json_field.hpp"
#include "plan/plan.hpp"

namespace ingot {

constexpr int kMaxContextTokens = 1 << 30;

struct RopeTraits {
  double default_theta = 10'000;
  const char* default_scaling = "{}";  // JSON, for a config that has none
  /// Set if the family may turn only the first part of each head.
  std::optional<double> default_fraction;
  /// Some pairs turn with an image's rows or columns. For text, those are its position too.
  bool has_image_axes = false;
  const char* layer_type = nullptr;      // set if the config has parameters for each type of layer
  const char* theta_key = "rope_theta";  // of the config, for parameters that have no `rope_theta`
  bool is_scaled = true;                 // or else the config's scaling is for other layers
  /// As in Phi-3: the only scaling is LongRoPE, which older configs call "su" or "yarn".
  bool is_long_rope = false;
  bool may_scale_queries = false;  // by `llama_4_scaling_beta`
};

struct RopeSettings {
  Rope rope;
  int context_tokens = 0;  // `max_positions`, or more where YaRN extends it
  int longest_short = 0;   // as in `Plan`
  QueryGrowth growth;
};

/// Reads either spelling: `rope_theta` with `rope_scaling`, or `rope_parameters`. The frequencies are rounded
/// to f32 at the steps where transformers rounds them, since far positions magnify the last bit.
RopeSettings read_rope(const JsonField& config, int head_size, int max_positions,
                       const RopeTraits& traits = {});

/// What DeepSeek's attention multiplies its scores by, for YaRN's `mscale_all_dim`.
double read_yarn_query_gain(const JsonField& config);

/// How many of RoPE's pairs turn with an image's rows, and how many with its columns.
struct AxisPairs {
  int rows = 0;
  int columns = 0;
};

AxisPairs read_axis_pairs(const JsonField& config, AxisPairs absent);

/// Deals the pairs out to time, rows and columns in turn. Time takes those that the others do not want.
void interleave_axes(Rope& rope, AxisPairs pairs);

/// For each of a tower's two axes, which share its heads equally.
std::vector<float> read_axial_frequencies(const JsonField& config, int head_size, double default_theta);

}  // namespace ingot
