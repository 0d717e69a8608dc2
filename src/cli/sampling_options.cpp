#include "cli/sampling_options.hpp"

#include "cli/values.hpp"

namespace ingot::cli {

void declare_sampling(Command& command, Sampling& sampling) {
  const auto add_bias = [&sampling](const std::string& value) {
    const size_t divide = value.find_first_of("=:");
    if (divide == std::string::npos)
      fail(ErrorCode::invalid_argument, "expected ID=BIAS, such as 42=-100, found '{}'", value);
    sampling.logit_bias[parse_integer(value.substr(0, divide), 0, INT_MAX)] =
        parse_real(value.substr(divide + 1));
  };
  const auto set_seed = [&sampling](const std::string& value) { sampling.seed = parse_seed(value); };
  command.options.insert(
      command.options.end(),
      {
          {"--temperature", "X", "0 always takes the likeliest token", real(sampling.temperature)},
          {"--top-k", "N", "Keep the N likeliest tokens; 0 keeps all", integer(sampling.top_k, 0)},
          {"--top-p", "X", "Keep the likeliest tokens whose probabilities sum to X", real(sampling.top_p)},
          {"--min-p", "X", "Keep tokens at least X times as likely as the best", real(sampling.min_p)},
          {"--repetition-penalty", "X", "Penalize tokens of the prompt and reply; 1 is none",
           real(sampling.repetition_penalty)},
          {"--presence-penalty", "X", "Subtract X from tokens already in the reply",
           real(sampling.presence_penalty)},
          {"--frequency-penalty", "X", "Subtract X for each time a token is in the reply",
           real(sampling.frequency_penalty)},
          {"--logit-bias", "ID=BIAS", "Add BIAS to a token's logit; may be repeated", add_bias,
           Option::Count::repeated},
          {"--seed", "N", "Make sampling repeatable", set_seed},
      });
}

}  // namespace ingot::cli
