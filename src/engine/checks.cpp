#include "engine/checks.hpp"

#include <cmath>
#include <limits>
#include <random>

#include "base/fail.hpp"

namespace ingot {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLargestPenalty = 2;
/// Dividing logits by a lower temperature could overflow, and picks the largest all the same.
constexpr float kLeastTemperature = 1e-5F;
/// Likewise, any temperature or penalty beyond these is as good as infinite, and must not overflow.
constexpr float kLargestFactor = 1e9F;

/// Fails on NaN too.
void check_real(std::string_view name, float value, float least, float most) {
  if (value >= least && value <= most) return;
  fail(ErrorCode::invalid_argument, "{} must be from {} to {}, but is {}", name, least, most, value);
}

void check_biases(const Sampling& sampling, int vocabulary_size) {
  for (const auto& [token, bias] : sampling.logit_bias) {
    check_between("a token of logit_bias", token, 0, vocabulary_size - 1);
    if (std::isnan(bias) || bias == kInfinity) {
      fail(ErrorCode::invalid_argument, "the logit_bias of token {} must be finite, but is {}", token, bias);
    }
  }
}

}  // namespace

void check_at_least(std::string_view name, int64_t value, int64_t least) {
  if (value < least)
    fail(ErrorCode::invalid_argument, "{} must be at least {}, but is {}", name, least, value);
}

void check_between(std::string_view name, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return;
  fail(ErrorCode::invalid_argument, "{} must be from {} to {}, but is {}", name, least, most, value);
}

void check_tokens(std::span<const Token> tokens, int vocabulary_size) {
  if (tokens.empty()) fail(ErrorCode::invalid_argument, "the prompt is empty");
  for (const Token token : tokens) {
    if (token >= 0 && token < vocabulary_size) continue;
    fail(ErrorCode::invalid_argument, "token {} is not in the model's vocabulary of {}", token,
         vocabulary_size);
  }
}

uint64_t random_seed() {
  thread_local std::mt19937_64 generator(uint64_t{std::random_device()()} << 32 | std::random_device()());
  return generator();
}

SamplerSettings settle_sampling(const Sampling& sampling, const Sampling& defaults, int vocabulary_size) {
  const auto pick = [&](auto option, auto neutral) {
    return (sampling.*option).value_or((defaults.*option).value_or(neutral));
  };
  SamplerSettings settings{.temperature = pick(&Sampling::temperature, 0.0F),
                           .top_k = pick(&Sampling::top_k, 0),
                           .top_p = pick(&Sampling::top_p, 1.0F),
                           .min_p = pick(&Sampling::min_p, 0.0F),
                           .repetition_penalty = pick(&Sampling::repetition_penalty, 1.0F),
                           .presence_penalty = pick(&Sampling::presence_penalty, 0.0F),
                           .frequency_penalty = pick(&Sampling::frequency_penalty, 0.0F),
                           .seed = sampling.seed ? *sampling.seed : random_seed()};
  check_real("temperature", settings.temperature, 0, kLargestFactor);
  check_at_least("top_k", settings.top_k, 0);
  check_real("top_p", settings.top_p, 0, 1);
  check_real("min_p", settings.min_p, 0, 1);
  check_real("repetition_penalty", settings.repetition_penalty, 1 / kLargestFactor, kLargestFactor);
  check_real("presence_penalty", settings.presence_penalty, -kLargestPenalty, kLargestPenalty);
  check_real("frequency_penalty", settings.frequency_penalty, -kLargestPenalty, kLargestPenalty);
  check_biases(sampling, vocabulary_size);

  if (settings.temperature < kLeastTemperature || settings.top_p == 0) settings.temperature = 0;
  if (settings.top_k >= vocabulary_size) settings.top_k = 0;
  return settings;
}

}  // namespace ingot
