// `op::NgramEmbed` on the host, which alone can read its table.
#pragma once

#include <span>

#include "ingot/token.hpp"
#include "plan/plan.hpp"

namespace ingot {

/// Writes the table's row for each head, and moves the op's `state` past the token.
void hash_ngrams(const op::NgramEmbed& embed, Token token, std::span<float> state, std::span<int32_t> rows);

}  // namespace ingot
