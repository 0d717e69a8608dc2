// The rules of sampling, which every device follows, and their implementation on the host.
//
//   1. Logprobs are the log-softmax of the raw logits.
//   2. Each adjustment changes its token's logit, as in `adjust_logit`. A token outside the mask gets minus
//      infinity.
//   3. At temperature 0 the largest logit wins. Here and among top candidates, ties go to the lower id.
//   4. Otherwise each token has the weight exp((logit - largest) / temperature). Top-k keeps the k heaviest,
//      then top-p the fewest heaviest that hold that share of the kept weight, then min-p those of at least
//      that weight. Tokens that tie with the last one kept are kept too.
//   5. The winner has the largest log(weight) - log(-log(noise_unit(...))): the Gumbel-max trick. A draw
//      depends on the seed, the position and the token alone, so it needs no sort and no generator state, and
//      a rounding difference between devices changes it only at a near-tie.
#pragma once

#include <span>

#include "base/numbers.hpp"
#include "plan/batch.hpp"

namespace ingot {

constexpr float adjust_logit(float logit, const TokenAdjustment& token, const SamplerSettings& settings) {
  if (token.in_prompt != 0 || token.reply_count > 0) {
    logit = logit > 0 ? logit / settings.repetition_penalty : logit * settings.repetition_penalty;
  }
  if (token.reply_count > 0) {
    logit -= settings.presence_penalty + settings.frequency_penalty * static_cast<float>(token.reply_count);
  }
  return logit + token.bias;
}

/// `position` is that of the readout's row.
constexpr uint64_t noise_key(uint64_t seed, int32_t position) {
  return mix_bits(mix_bits(seed + 0x9e3779b97f4a7c15) + static_cast<uint64_t>(position));
}

/// Uniform, strictly between 0 and 1.
constexpr float noise_unit(uint64_t key, Token token) {
  const uint64_t bits = mix_bits(key + static_cast<uint64_t>(token) * 0x9e3779b97f4a7c15);
  return (static_cast<float>(static_cast<uint32_t>(bits >> 41)) + 0.5F) * 0x1p-23F;
}

/// A token this far below the best in log(weight) cannot win: the noise spans less than that.
constexpr float kNoiseSpan = 20;

/// Answers one readout, and may overwrite `logits`. `uncounted` is the segment's token if the batch gave it
/// as `kLastSample`, and otherwise `kNoToken`. It asks for the readout's mask.
ReadoutResult read_out(std::span<float> logits, const Readout& readout, int32_t position, Token uncounted);

}  // namespace ingot
