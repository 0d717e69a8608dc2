#pragma once

#include "checkpoint/json_object.hpp"
#include "plan/plan.hpp"

namespace ingot {

constexpr int kMaxContextTokens = 1 << 30;

struct RopeSettings {
  Rope rope;
  int context_tokens = 0;  // `max_positions`, or more where YaRN extends it
};

/// Reads either spelling: `rope_theta` with `rope_scaling`, or `rope_parameters`. The frequencies are rounded
/// to f32 at the steps where transformers rounds them, since far positions magnify the last bit.
RopeSettings read_rope(const JsonObject& config, int head_size, int max_positions);

}  // namespace ingot
