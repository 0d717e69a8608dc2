// What a checkpoint asks of generation, in the keys of transformers' GenerationConfig.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/json_field.hpp"
#include "ingot/sampling.hpp"

namespace ingot {

/// For requests that give no limit, or no stop strings.
struct ReplyDefaults {
  std::optional<int> max_new_tokens;
  std::optional<int> max_length;  // of the prompt and the reply together
  std::vector<std::string> stop;

  /// `INT_MAX` if there is no limit.
  int max_tokens(int prompt_tokens) const;
};

/// Throws for a key that would change the output, and that neither function below reads.
void check_generation_config(const JsonField& config);
/// Greedy, unless `do_sample` is true, or is absent while a temperature, top-k, top-p or min-p is given.
Sampling read_sampling_defaults(const JsonField& config, int vocabulary_size,
                                std::span<const Token> end_tokens);
ReplyDefaults read_reply_defaults(const JsonField& config);

}  // namespace ingot
