#include "model/generation_config.hpp"

#include <algorithm>
#include <climits>
#include <cmath>

namespace ingot {
namespace {

std::vector<int64_t> banned_tokens(const JsonField& config, std::span<const Token> end_tokens) {
  std::vector<int64_t> tokens = config.integers("suppress_tokens").value_or(std::vector<int64_t>());
  for (const JsonField& word : config["bad_words_ids"].items()) {
    const std::vector<int64_t> ids = word.integers();
    if (ids.size() != 1)
      config.refuse(ErrorCode::unsupported, "bad_words_ids", "only single tokens can be banned");
    if (std::ranges::count(end_tokens, ids[0]) == 0) tokens.push_back(ids[0]);  // as in transformers
  }
  return tokens;
}

}  // namespace

int ReplyDefaults::max_tokens(int prompt_tokens) const {
  if (max_new_tokens) return *max_new_tokens;
  return max_length && *max_length > prompt_tokens ? *max_length - prompt_tokens : INT_MAX;
}

// The settings of beam search, such as `length_penalty`, do nothing with one beam.
void check_generation_config(const JsonField& config) {
  const auto refuse_if = [&](bool acts, const char* key) {
    if (acts)
      config.refuse(ErrorCode::unsupported, key, "that option is not supported; remove it to run without it");
  };
  for (const char* key :
       {"begin_suppress_tokens", "constraints", "dola_layers", "encoder_no_repeat_ngram_size",
        "epsilon_cutoff", "eta_cutoff", "exponential_decay_length_penalty", "force_words_ids", "max_time",
        "min_new_tokens", "no_repeat_ngram_size", "penalty_alpha", "sequence_bias", "token_healing"}) {
    refuse_if(config.enabled(key), key);
  }
  for (const char* key : {"forced_bos_token_id", "forced_eos_token_id", "top_h", "watermarking_config"})
    refuse_if(static_cast<bool>(config[key]), key);
  for (const char* key :
       {"encoder_repetition_penalty", "guidance_scale", "num_beams", "num_return_sequences", "typical_p"})
    refuse_if(config[key] && config[key].number() != 1, key);
  refuse_if(config.integer("min_length", INT_MIN, INT_MAX) > 1, "min_length");  // It counts the prompt.
  refuse_if(config.text("cache_implementation") == "quantized", "cache_implementation");
}

Sampling read_sampling_defaults(const JsonField& config, int vocabulary_size,
                                std::span<const Token> end_tokens) {
  const auto number = [&](const char* key, double least, double most) -> std::optional<float> {
    const std::optional<double> value = config.number(key, least, most);
    return value ? std::optional(static_cast<float>(*value)) : std::nullopt;
  };
  Sampling sampling{.temperature = number("temperature", 0, 100),
                    .top_k = config.integer("top_k", -1, INT_MAX),
                    .top_p = number("top_p", 0, 1),
                    .min_p = number("min_p", 0, 1),
                    .repetition_penalty = number("repetition_penalty", 0.01, 100),
                    .presence_penalty = number("presence_penalty", -2, 2),
                    .frequency_penalty = number("frequency_penalty", -2, 2)};
  if (sampling.top_k == -1) sampling.top_k = 0;  // vLLM's spelling of "all"
  const bool tuned = sampling.temperature || sampling.top_k || sampling.top_p || sampling.min_p;
  const bool samples = config.flag("do_sample").value_or(tuned);
  sampling.temperature = samples ? sampling.temperature.value_or(1) : 0;
  for (const int64_t token : banned_tokens(config, end_tokens)) {
    if (token >= 0 && token < vocabulary_size) sampling.logit_bias[static_cast<Token>(token)] = -INFINITY;
  }
  return sampling;
}

ReplyDefaults read_reply_defaults(const JsonField& config) {
  constexpr int kUnchosenLength =
      20;  // transformers' own default, which old versions wrote into every config
  ReplyDefaults defaults{.max_new_tokens = config.integer("max_new_tokens", 1, INT_MAX),
                         .max_length = config.integer("max_length", 1, INT_MAX)};
  if (defaults.max_length == kUnchosenLength) defaults.max_length.reset();
  if (const JsonField stop = config["stop_strings"])
    defaults.stop = stop.is_array() ? stop.texts() : std::vector{stop.string()};
  std::erase(defaults.stop, "");
  return defaults;
}

}  // namespace ingot
