#pragma once

#include <string_view>

#include "ingot/model.hpp"

namespace ingot::cli {

struct TimedReply : Reply {
  double first_token_seconds = 0;
  double tokens_per_second = 0;  // After the first token. 0 if there was none.
};

/// Streams the answer to standard output and the reasoning to standard error, and says why if it was cut
/// short. With `markdown`, a terminal shows the answer rendered, unless it is JSON. With `options.logprobs`,
/// it prints a line of JSON for each token instead.
TimedReply print_reply(const Model& model, const Prompt& prompt, const GenerateOptions& options,
                       bool markdown);
/// Likewise for an answer that is already whole.
void print_answer(std::string_view text, bool markdown);

/// Whether the reply ended only because the context had no more room.
bool filled_context(const Model& model, const Reply& reply, const GenerateOptions& options);

}  // namespace ingot::cli
