#include <algorithm>
#include <cmath>
#include <memory>

#include "base/json.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/model_arguments.hpp"
#include "cli/progress_bar.hpp"
#include "cli/values.hpp"

namespace ingot::cli {
namespace {

constexpr int default_window_tokens = 2048;

struct PerplexityArguments {
  ModelArguments model;
  std::string file;
  std::string adapter;
  bool json = false;
};

struct Score {
  double logprob = 0;  // Summed.
  int64_t tokens = 0;
  int windows = 0;
};

std::vector<Token> encode_file(const Tokenizer& tokenizer, std::string_view text, const std::string& name) {
  try {
    std::vector<Token> tokens = tokenizer.encode(text);
    if (tokens.size() < 2)
      fail(ErrorCode::invalid_argument, "perplexity needs at least 2 tokens, and the text has {}",
           tokens.size());
    return tokens;
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", name, error.what());
  }
}

/// Scores consecutive windows that share nothing. The first token of each is given, not scored.
Score score_windows(const Model& model, std::span<const Token> tokens, size_t window_tokens,
                    const std::string& adapter) {
  const Interrupt interrupt;
  ProgressBar bar;
  const GenerateOptions options{
      .max_tokens = 0, .prompt_logprobs = true, .cancel = interrupt.token(), .adapter = adapter};
  Score score;
  for (size_t begin = 0; begin + 1 < tokens.size(); begin += window_tokens, ++score.windows) {
    Generation window =
        model.generate(tokens.subspan(begin, std::min(window_tokens, tokens.size() - begin)), options);
    while (const std::optional<Event> event = window.next()) {
      if (event->kind == Event::Kind::progress)
        bar.show("scoring", static_cast<int64_t>(begin) + event->progress.done, std::ssize(tokens), "tokens");
      if (event->kind != Event::Kind::prompt) continue;
      for (const ScoredToken& token : event->tokens) score.logprob += token.logprob;
      score.tokens += std::ssize(event->tokens);
    }
    interrupt.check();
  }
  return score;
}

/// With a longer context, the prefix cache would fill memory with windows that are never read again.
Model open_for_one_window(ModelArguments arguments) {
  const Engine engine(arguments.engine);
  if (arguments.load.context_tokens == 0) {
    arguments.load.context_tokens =
        std::min(default_window_tokens, arguments.inspect_on(engine).context_tokens);
  }
  return arguments.load_on(engine);
}

void measure(const PerplexityArguments& arguments) {
  const int asked_window = arguments.model.load.context_tokens;
  if (asked_window == 1) fail(ErrorCode::invalid_argument, "--context must be at least 2 to score a token");
  const std::string text = read_text(arguments.file);
  const Model model = open_for_one_window(arguments.model);
  const std::vector<Token> tokens = encode_file(model.tokenizer(), text, arguments.file);
  const int window_tokens = model.context_tokens();
  const Score score = score_windows(model, tokens, window_tokens, arguments.adapter);
  const double perplexity = std::exp(-score.logprob / static_cast<double>(score.tokens));
  if (arguments.json) {
    write_json({{"perplexity", perplexity},
                {"tokens", tokens.size()},
                {"scored_tokens", score.tokens},
                {"windows", score.windows},
                {"context", window_tokens}});
  } else {
    write_output(fmt::format("perplexity {:.4f} ({} tokens scored, in windows of {})\n", perplexity,
                             score.tokens, window_tokens));
  }
}

}  // namespace

Command perplexity_command() {
  const auto arguments = std::make_shared<PerplexityArguments>();
  arguments->model.load.max_running = 1;
  Command command{"perplexity",
                  "Measure the perplexity of a text, in windows of --context tokens (default: 2048)",
                  {},
                  [arguments] { measure(*arguments); }};
  arguments->model.declare_plain(command);
  arguments->model.declare_adapter(command, arguments->adapter);
  command.options.push_back(
      {"FILE", "", "A UTF-8 text; - for standard input", text(arguments->file), Option::Count::required});
  command.options.push_back({"--json", "", "Print JSON", flag(arguments->json)});
  return command;
}

}  // namespace ingot::cli
