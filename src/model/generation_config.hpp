#pragma once

#include <vector>

#include "checkpoint/json_object.hpp"
#include "ingot/sampling.hpp"

namespace ingot {

/// Greedy, unless `do_sample` is true, or is absent while a temperature, top-k, top-p or min-p is given.
Sampling read_sampling(const JsonObject& generation_config);

/// Adds the `eos_token_id`s that `tokens` lacks. Those outside the vocabulary can never be generated.
void add_end_tokens(const JsonObject& config, int vocabulary_size, std::vector<Token>& tokens);

}  // namespace ingot
