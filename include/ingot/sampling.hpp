#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "ingot/token.hpp"

namespace ingot {

/// How the next token is chosen. An unset option takes its value from the model's `generation_config.json`.
/// Penalties and biases apply first, then temperature, top-k, top-p and min-p.
struct Sampling {
  std::optional<float> temperature;  ///< 0 is greedy.
  std::optional<int> top_k;          ///< 0 keeps every token.
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;  ///< On tokens of the prompt and the reply; 1 is none.
  std::optional<float> presence_penalty;    ///< On tokens of the reply.
  std::optional<float> frequency_penalty;   ///< On tokens of the reply, for each time they occur.
  std::map<Token, float> logit_bias;
  std::optional<uint64_t> seed;  ///< Random if unset.
};

}  // namespace ingot
