// What the engine checks at the door. Each function throws `ErrorCode::invalid_argument`, naming the option.
#pragma once

#include <span>
#include <string_view>

#include "ingot/sampling.hpp"
#include "runtime/request.hpp"

namespace ingot {

void check_at_least(std::string_view name, int64_t value, int64_t least);
void check_between(std::string_view name, int64_t value, int64_t least, int64_t most);
void check_tokens(std::span<const Token> tokens, int vocabulary_size);

uint64_t random_seed();
/// Checks `sampling`, fills its gaps from `defaults`, and returns the result without its biases.
SamplerSettings settle_sampling(const Sampling& sampling, const Sampling& defaults, int vocabulary_size);

}  // namespace ingot
