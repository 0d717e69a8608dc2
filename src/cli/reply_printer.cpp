#include "cli/reply_printer.hpp"

#include <utility>

#include "base/fail.hpp"
#include "base/json.hpp"
#include "cli/console.hpp"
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

/// On a terminal the reasoning is dim. Each piece restores the style, since the process may end after any.
void print_reasoning(std::string_view text) {
  write_diagnostic(can_draw_progress() ? "\x1B[2m" + printable(text) + "\x1B[22m" : printable(text));
}

}  // namespace

Reply print_reply(const Model& model, Generation generation, const GenerateOptions& options) {
  const bool to_terminal = output_is_terminal();
  ProgressBar bar;
  Reply reply;
  bool in_reasoning = false;
  while (const std::optional<Event> event = generation.next()) {
    reply.add(*event);
    if (event->kind == Event::Kind::progress) {
      if (reply.tokens.empty()) bar.show(event->progress);
      continue;
    }
    bar.clear();
    if (options.logprobs) {
      for (const ScoredToken& token : event->tokens) print_scores(model.tokenizer(), token);
    } else if (event->kind == Event::Kind::reasoning) {
      in_reasoning = true;
      print_reasoning(event->text);
    } else if (!event->text.empty()) {
      if (std::exchange(in_reasoning, false)) write_diagnostic("\n\n");
      write_output(to_terminal ? printable(event->text) : event->text);
    }
  }
  if (in_reasoning) write_diagnostic("\n");
  if (!options.logprobs && !reply.text.ends_with('\n')) write_output("\n");
  if (reply.finish_reason != FinishReason::length) return reply;
  if (reply.looped) {
    print_note("the reply was cut short: it kept repeating itself; with --max-tokens it runs to that limit");
  } else if (options.max_tokens != reply.usage.generated_tokens) {
    print_note(
        fmt::format("the reply was cut short: the context of {} tokens is full", model.context_tokens()));
  } else if (in_reasoning) {
    print_note("the reasoning used up --max-tokens; --reasoning-budget leaves room for an answer");
  } else if (options.json_schema) {
    print_note("the JSON was cut short by --max-tokens");
  }
  return reply;
}

}  // namespace ingot::cli
