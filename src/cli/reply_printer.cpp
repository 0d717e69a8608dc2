#include "cli/reply_printer.hpp"

#include "base/fail.hpp"
#include "cli/json_output.hpp"
#include "cli/progress_bar.hpp"

namespace ingot::cli {
namespace {

void print_scores(const Tokenizer& tokenizer, const ScoredToken& scored) {
  const auto describe = [&](Token token, float logprob) {
    return Json{{"id", token}, {"token", tokenizer.token_bytes(token)}, {"logprob", logprob}};
  };
  Json line = describe(scored.token, scored.logprob);
  line["top"] = Json::array();
  for (const Candidate& candidate : scored.top)
    line["top"].push_back(describe(candidate.token, candidate.logprob));
  write_json(line);
}

}  // namespace

std::string print_reply(const Model& model, Generation generation, const GenerateOptions& options) {
  const bool to_terminal = output_is_terminal();
  ProgressBar bar;
  std::string text;
  bool filled_context = false;
  while (const std::optional<Event> event = generation.next()) {
    if (event->kind == Event::Kind::progress) {
      if (text.empty()) bar.show(event->progress);
      continue;
    }
    bar.clear();
    text += event->text;
    if (options.logprobs) {
      for (const ScoredToken& token : event->tokens) print_scores(model.tokenizer(), token);
    } else {
      write_output(to_terminal ? printable(event->text) : event->text);
    }
    filled_context =
        event->finish_reason == FinishReason::length && options.max_tokens != event->usage.generated_tokens;
  }
  if (!options.logprobs && !text.ends_with('\n')) write_output("\n");
  if (filled_context)
    print_note(
        fmt::format("the reply was cut short: the context of {} tokens is full", model.context_tokens()));
  return text;
}

}  // namespace ingot::cli
