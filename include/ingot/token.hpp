#pragma once

#include <cstdint>
#include <vector>

namespace ingot {

using Token = int32_t;

/// A token with its natural-log probability under the model, before any sampling option is applied.
struct Candidate {
  Token token = 0;
  float logprob = 0;
};

/// A token at one position, and the likeliest tokens there, best first.
struct ScoredToken {
  Token token = 0;
  float logprob = 0;  ///< Zero unless logprobs were asked for.
  std::vector<Candidate> top;
};

}  // namespace ingot
