#include <fmt/format.h>
#include <fmt/ranges.h>

#include <memory>

#include "cli/commands.hpp"
#include "cli/model_arguments.hpp"
#include "cli/values.hpp"

namespace ingot::cli {
namespace {

struct EmbedArguments {
  ModelArguments model;
  std::vector<std::string> texts;
  std::string file;
  std::optional<std::string> query;
  std::optional<std::string> instruction;
  EmbedOptions options;
};

/// An empty line is a text too, so that the lines of the output match those of the input.
std::vector<std::string> read_text_lines(const std::string& file) {
  if (file == "-" && input_is_terminal()) print_note("type a text on each line, then Ctrl-D");
  const std::string text = read_text(file);
  if (text.empty()) fail(ErrorCode::invalid_argument, "{} is empty", file == "-" ? "standard input" : file);
  std::vector<std::string> lines;
  for (std::string_view rest = text; !rest.empty();) lines.emplace_back(take_line(rest));
  return lines;
}

void embed_texts(EmbedArguments& arguments) {
  const EmbedOptions& options = arguments.options;
  if (!arguments.texts.empty() && !arguments.file.empty())
    fail(ErrorCode::invalid_argument, "give texts or --file, but not both");
  if (arguments.query && (options.prompt_name || options.dimensions != 0 || options.normalize))
    fail(ErrorCode::invalid_argument, "--prompt-name, --dimensions and --normalize do not go with --query");
  if (arguments.instruction && !arguments.query)
    fail(ErrorCode::invalid_argument, "--instruction needs --query");
  if (arguments.texts.empty())
    arguments.texts = read_text_lines(arguments.file.empty() ? "-" : arguments.file);
  const Model model = arguments.model.open();
  if (arguments.query) {
    const RerankOptions asked{.truncate = options.truncate, .instruction = arguments.instruction};
    const Relevance result = model.rerank(*arguments.query, arguments.texts, asked).get();
    for (const float score : result.scores) write_output(fmt::format("{}\n", score));
    return;
  }
  if (model.task() == Task::rerank)
    fail(ErrorCode::invalid_argument, "this model is a reranker: give it a --query to score the texts for");
  const Embeddings result = model.embed(arguments.texts, options).get();
  for (const std::vector<float>& vector : result.vectors)
    write_output(fmt::format("[{}]\n", fmt::join(vector, ",")));
}

}  // namespace

Command embed_command() {
  const auto arguments = std::make_shared<EmbedArguments>();
  Command command{"embed", "Print a vector for each text, or a reranker's score", {}, [arguments] {
                    embed_texts(*arguments);
                  }};
  arguments->model.declare_plain(command);
  EmbedOptions& options = arguments->options;
  command.options.insert(
      command.options.end(),
      {
          {"TEXT", "", "The texts (default: the lines of standard input)",
           [&texts = arguments->texts](const std::string& value) { texts.push_back(value); },
           Option::Count::repeated},
          {"--file", "FILE", "Read a text from each line; - for standard input", text(arguments->file)},
          {"--query", "TEXT", "With a reranker: score each text for this query", text(arguments->query)},
          {"--instruction", "TEXT", "With --query: what makes a text relevant, if the model takes that",
           text(arguments->instruction)},
          {"--prompt-name", "NAME", "Put this prompt of the model's before each text",
           text(options.prompt_name)},
          {"--dimensions", "N", "Keep the first N values of each vector", integer(options.dimensions, 1)},
          {"--normalize", "", "Scale vectors to length 1, even if the model does not",
           [&options](const std::string&) { options.normalize = true; }},
          {"--truncate", "", "Cut a text that is too long, and do not refuse it", flag(options.truncate)},
      });
  return command;
}

}  // namespace ingot::cli
