#pragma once

#include <vector>

#include "ingot/model.hpp"

namespace ingot::cli {

/// What one round of the benchmark measured. Rates are summed over the streams.
struct Round {
  double prefill_tokens_per_second = 0;
  double decode_tokens_per_second = 0;  // 0 if nothing was decoded.
  double decode_context_tokens = 0;     // The mean length of a stream while decoding was timed.
};

/// Submits prompts of one length together. Prefill is timed until the last of them has its first token, and
/// decoding over the `generate - 1` steps after that, in which every stream decodes.
Round run_round(const Model& model, const std::vector<std::vector<Token>>& prompts, int generate,
                const Sampling& sampling, const CancelToken& cancel);

}  // namespace ingot::cli
