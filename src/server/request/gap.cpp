#include "server/request/gap.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace ingot::server {

bool can_infill(const ServedModel& served) {
  return served.has_tokenizer && served.model.tokenizer().can_infill();
}

bool set_gap(CompletionRequest& request, const Infill& infill, const JsonField& suffix,
             const ServedModel& served) {
  if (!can_infill(served)) {
    suffix.refuse(fmt::format("is not supported by the model '{}': its tokenizer has no markers for "
                              "fill-in-the-middle, such as <|fim_prefix|>",
                              served.name),
                  JsonFault::unsupported_value);
  }
  GenerateOptions& options = request.options;
  const int context = served.model.context_tokens();
  // Files leave room for the reply, but one without a limit does not push them all out.
  const int reply_tokens = std::clamp(options.max_tokens.value_or(0), context / 8, context / 2);
  InfillPrompt prompt = served.model.tokenizer().encode_infill(infill, context - reply_tokens);
  request.prompts.emplace_back(std::move(prompt.tokens));
  if (!options.ignore_eos) {
    options.stop_token_ids.insert(options.stop_token_ids.end(), prompt.stop_token_ids.begin(),
                                  prompt.stop_token_ids.end());
  }
  return prompt.omitted_files > 0;
}

}  // namespace ingot::server
