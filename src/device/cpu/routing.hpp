#pragma once

#include <span>

#include "device/cpu/context.hpp"

namespace ingot::cpu {

/// One row's choice of one expert.
struct Choice {
  int expert;
  float weight;
  int sorted_row;
};

/// Writes the choices of one row, best first. `merits` is scratch, twice as long as `logits`.
void route(const Context& context, const step::Experts& experts, std::span<const float> logits, float* merits,
           std::span<Choice> choices);

}  // namespace ingot::cpu
