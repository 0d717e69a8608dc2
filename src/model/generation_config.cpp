#include "model/generation_config.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <climits>

namespace ingot {

Sampling read_sampling(const JsonObject& generation_config) {
  const auto number = [&](const char* key, double least, double most) -> std::optional<float> {
    const std::optional<double> value = generation_config.number(key, least, most);
    return value ? std::optional(static_cast<float>(*value)) : std::nullopt;
  };
  Sampling sampling{.temperature = number("temperature", 0, 100),
                    .top_k = generation_config.integer("top_k", -1, INT_MAX),
                    .top_p = number("top_p", 0, 1),
                    .min_p = number("min_p", 0, 1),
                    .repetition_penalty = number("repetition_penalty", 0.01, 100),
                    .presence_penalty = number("presence_penalty", -2, 2),
                    .frequency_penalty = number("frequency_penalty", -2, 2)};
  if (sampling.top_k == -1) sampling.top_k = 0;  // vLLM's spelling of "all"
  const bool tuned = sampling.temperature || sampling.top_k || sampling.top_p || sampling.min_p;
  const bool samples = generation_config.flag("do_sample").value_or(tuned);
  sampling.temperature = samples ? sampling.temperature.value_or(1) : 0;
  return sampling;
}

void add_end_tokens(const JsonObject& config, int vocabulary_size, std::vector<Token>& tokens) {
  constexpr size_t kMaxEndTokens = 1024;
  const std::vector<int64_t> ids = config.integers("eos_token_id").value_or(std::vector<int64_t>());
  if (ids.size() > kMaxEndTokens) {
    config.refuse(ErrorCode::bad_checkpoint, "eos_token_id",
                  fmt::format("it may list {} tokens", kMaxEndTokens));
  }
  for (const int64_t id : ids) {
    if (id >= 0 && id < vocabulary_size && std::find(tokens.begin(), tokens.end(), id) == tokens.end()) {
      tokens.push_back(static_cast<Token>(id));
    }
  }
}

}  // namespace ingot
