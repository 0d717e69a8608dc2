#include "cli/reply_printer.hpp"

#include <unistd.h>

#include <optional>
#include <utility>

#include "base/fail.hpp"
#include "base/json.hpp"
#include "cli/console.hpp"
#include "cli/progress_bar.hpp"
#include "cli/terminal/markdown_stream.hpp"
#include "cli/terminal_mode.hpp"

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

/// Writes an answer to standard output: as it is to a pipe, and printable or rendered to a terminal.
class AnswerPrinter {
 public:
  explicit AnswerPrinter(bool markdown) : renders_(markdown && can_draw_output()) {}

  void add(std::string_view text) {
    waiting_ += text;
    if (!text.empty()) ends_line_ = text.ends_with('\n');
  }

  void flush() {
    if (waiting_.empty()) return;
    const std::string text = std::exchange(waiting_, {});
    if (!renders_) return write_output(to_terminal_ ? printable(text) : text);
    const Screen screen = screen_of(STDOUT_FILENO);
    draw(stream_.add(text, screen), screen);
  }

  /// Leaves the cursor at the start of a row, for something else to be written.
  void pause() {
    flush();
    const Screen screen = screen_of(STDOUT_FILENO);
    if (renders_) draw(stream_.finish(screen), screen);
  }

  void finish() {
    pause();
    if (!renders_ && !ends_line_) write_output("\n");
  }

 private:
  void draw(Frame frame, const Screen& screen) {
    if (std::exchange(resumptions_, TerminalMode::resumptions()) != resumptions_) rows_ = {};
    write_output(rows_.draw(std::move(frame), screen));
  }

  bool renders_;
  bool to_terminal_ = output_is_terminal();
  bool ends_line_ = false;
  int resumptions_ = TerminalMode::resumptions();
  std::string waiting_;
  MarkdownStream stream_;
  LiveRows rows_;
};

/// Events that are ready are drawn together, so a slow terminal gets fewer frames and does not fall behind.
std::optional<Event> next_event(Generation& generation, AnswerPrinter& answer) {
  try {
    if (std::optional<Event> ready = generation.poll()) return ready;
    answer.flush();
    return generation.next();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::io) answer.pause();
    throw;
  }
}

void explain_length(const Model& model, const Reply& reply, const GenerateOptions& options) {
  if (!reply.stop_text.empty()) {
    print_note(fmt::format("the reply was cut short by the stop string {}", quote(reply.stop_text)));
  } else if (reply.looped) {
    print_note("the reply was cut short: it kept repeating itself; with --max-tokens it runs to that limit");
  } else if (filled_context(model, reply, options)) {
    print_note(
        fmt::format("the reply was cut short: the context of {} tokens is full", model.context_tokens()));
  } else if (!options.max_tokens) {
    print_note("the reply was cut short by the model's generation config; --max-tokens sets another limit");
  } else if (reply.text.empty() && !reply.reasoning.empty()) {
    print_note("the reasoning used up --max-tokens; --reasoning-budget leaves room for an answer");
  } else if (options.json_schema) {
    print_note("the JSON was cut short by --max-tokens");
  }
}

}  // namespace

bool filled_context(const Model& model, const Reply& reply, const GenerateOptions& options) {
  return reply.finish_reason == FinishReason::length && reply.stop_text.empty() && !reply.looped &&
         options.max_tokens != reply.usage.generated_tokens &&
         reply.usage.prompt_tokens + reply.usage.generated_tokens >= model.context_tokens();
}

void print_answer(std::string_view text, bool markdown) {
  AnswerPrinter answer(markdown);
  answer.add(text);
  answer.finish();
}

TimedReply print_reply(const Model& model, const Prompt& prompt, const GenerateOptions& options,
                       bool markdown) {
  using Seconds = std::chrono::duration<double>;
  const auto start = std::chrono::steady_clock::now();
  Generation generation = std::move(model.prepare({&prompt, 1}, 1, options).start().front());
  AnswerPrinter answer(markdown && !options.json_schema && !options.logprobs);
  ProgressBar bar;
  TimedReply reply;
  size_t first_tokens = 0;
  double last_token_seconds = 0;
  bool in_reasoning = false;
  while (const std::optional<Event> event = next_event(generation, answer)) {
    reply.add(*event);
    if (event->kind == Event::Kind::progress) {
      if (reply.tokens.empty()) bar.show(event->progress);
      continue;
    }
    bar.clear();
    if (!event->tokens.empty()) {
      last_token_seconds = Seconds(event->time - start).count();
      if (first_tokens == 0) {
        first_tokens = reply.tokens.size();
        reply.first_token_seconds = last_token_seconds;
      }
    }
    if (options.logprobs) {
      for (const ScoredToken& token : event->tokens) print_scores(model.tokenizer(), token);
    } else if (event->kind == Event::Kind::reasoning) {
      if (!std::exchange(in_reasoning, true)) answer.pause();
      write_diagnostic(dimmed(event->text));  // Each piece restores the style, since any may be the last.
    } else if (!event->text.empty()) {
      if (std::exchange(in_reasoning, false)) write_diagnostic("\n\n");
      answer.add(event->text);
    }
  }
  // Tokens that came all at once tell nothing of the steps between them, so then the prompt counts too.
  if (const double seconds = last_token_seconds - reply.first_token_seconds; seconds > 1e-3) {
    reply.tokens_per_second = static_cast<double>(reply.tokens.size() - first_tokens) / seconds;
  } else if (last_token_seconds > 0) {
    reply.tokens_per_second = static_cast<double>(reply.tokens.size()) / last_token_seconds;
  }
  if (in_reasoning) write_diagnostic("\n");
  if (!options.logprobs) answer.finish();
  if (reply.finish_reason == FinishReason::length) explain_length(model, reply, options);
  return reply;
}

}  // namespace ingot::cli
