#include <memory>
#include <optional>
#include <utility>

#include "base/fail.hpp"
#include "base/json.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/interrupt.hpp"
#include "cli/line_editor.hpp"
#include "cli/model_arguments.hpp"
#include "cli/progress_bar.hpp"
#include "cli/values.hpp"
#include "ingot/model.hpp"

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

/// Streams the answer to standard output and the reasoning to standard error. With `options.logprobs`, it
/// prints a line of JSON for each token instead.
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
  if (!reply.stop_text.empty()) {
    print_note(fmt::format("the reply was cut short by the stop string {}", quote(reply.stop_text)));
  } else if (reply.looped) {
    print_note("the reply was cut short: it kept repeating itself; with --max-tokens it runs to that limit");
  } else if (!options.max_tokens &&
             reply.usage.prompt_tokens + reply.usage.generated_tokens < model.context_tokens()) {
    print_note("the reply was cut short by the model's generation config; --max-tokens sets another limit");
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

struct RunArguments {
  ModelArguments model;
  std::optional<std::string> prompt;
  std::optional<std::string> system;
  std::vector<std::string> image_files;
  std::optional<std::string> schema_file;
  std::string reasoning_effort;
  bool raw = false;
  GenerateOptions options;
};

Chat new_chat(const RunArguments& arguments) {
  Chat chat;
  if (arguments.system) chat.add("system", *arguments.system);
  if (!arguments.reasoning_effort.empty()) chat.set_reasoning_effort(arguments.reasoning_effort);
  return chat;
}

/// A path as a terminal writes it for a dropped file, in quotes or with escaped spaces, or as it is.
std::string read_path(std::string text) {
  text.erase(0, text.find_first_not_of(' '));
  text.erase(text.find_last_not_of(' ') + 1);
  if (text.empty()) fail(ErrorCode::invalid_argument, "/image needs a file");
  if (text.size() > 1 && (text[0] == '"' || text[0] == '\'') && text[0] == text.back())
    return text.substr(1, text.size() - 2);
  std::error_code unreadable;
  if (!std::filesystem::exists(text, unreadable)) std::erase(text, '\\');
  return text;
}

/// A message may go on over several lines, each but the last ending in a backslash. Empty at the end of
/// input.
std::optional<std::string> read_message(LineEditor& editor) {
  std::string message;
  for (std::string line;;) {
    const LineEditor::Outcome outcome = editor.read(message.empty() ? "> " : ". ", line);
    if (outcome == LineEditor::Outcome::end) return std::nullopt;
    if (outcome == LineEditor::Outcome::discarded) {
      message.clear();
      continue;
    }
    message += line;
    if (line.ends_with('\\')) {
      message.back() = '\n';
    } else if (message.find_first_not_of(" \t\n") != std::string::npos) {
      return message;
    } else {
      message.clear();
    }
  }
}

/// The chat with this message and its reply, as far as that got.
Chat take_turn(const Model& model, const Chat& chat, const std::string& message,
               const std::vector<Image>& images, GenerateOptions options) {
  const Interrupt interrupt;
  options.cancel = interrupt.token();
  Chat longer = chat;
  longer.add("user", message, images);
  const Reply reply = print_reply(model, model.generate(longer, options), options);
  if (Interrupt::caught() != SIGINT) interrupt.check();
  if (reply.text.empty() && interrupt.token().cancelled()) return chat;
  return longer.add(reply);
}

/// A file that cannot be read, or that the model cannot take, does not end the chat.
void attach_image(const Model& model, const std::string& path, std::vector<Image>& images) {
  try {
    const Image image = Image::load(read_path(path));
    model.encode(Chat().add("user", "", {image}));
    images.push_back(image);
  } catch (const Error& error) {
    print_error(error.what());
  }
}

/// `images` go with the first message.
void run_chat(const RunArguments& arguments, std::vector<Image> images) {
  const Model model = arguments.model.open();
  write_diagnostic(
      "Ctrl-C stops a reply, /clear starts again, and Ctrl-D or /exit leaves.\n"
      "/image FILE adds an image to the next message.\n");
  LineEditor editor;
  Chat chat = new_chat(arguments);
  while (const std::optional<std::string> message = read_message(editor)) {
    if (*message == "/exit") return;
    if (constexpr std::string_view command = "/image";
        *message == command || message->starts_with("/image ")) {
      attach_image(model, message->substr(command.size()), images);
      continue;
    }
    const std::vector<Image> attached = std::exchange(images, {});
    try {
      chat = *message == "/clear" ? new_chat(arguments)
                                  : take_turn(model, chat, *message, attached, arguments.options);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::context_length_exceeded) {
        print_error(std::string(error.what()) + "; send a shorter message, or /clear");
      } else if (error.code() == ErrorCode::invalid_argument && !attached.empty()) {
        print_error(error.what());
      } else {
        throw;
      }
    }
    write_diagnostic("\n");
  }
}

/// PROMPT, then what is piped in.
std::string gather_prompt(const RunArguments& arguments) {
  std::string prompt = arguments.prompt.value_or("");
  if (input_is_terminal()) return prompt;
  if (arguments.prompt && !wait_for_input(2000)) {
    print_note("waiting for standard input, which follows the prompt (add </dev/null if there is none)");
  }
  std::string piped = read_text_input();
  if (arguments.raw) return prompt + piped;
  // The line end that `echo` and editors add is no part of a message.
  while (piped.ends_with('\n') || piped.ends_with('\r')) piped.pop_back();
  return prompt + (prompt.empty() || piped.empty() ? "" : "\n\n") + piped;
}

void run_once(const RunArguments& arguments, const std::vector<Image>& images) {
  const std::string prompt = gather_prompt(arguments);
  if (prompt.empty() && images.empty())
    fail(ErrorCode::invalid_argument, "the prompt is empty: give PROMPT, or pipe in a text");
  const Model model = arguments.model.open();
  const Interrupt interrupt;
  GenerateOptions options = arguments.options;
  options.cancel = interrupt.token();
  const Reply reply =
      print_reply(model,
                  arguments.raw ? model.generate(prompt, options)
                                : model.generate(new_chat(arguments).add("user", prompt, images), options),
                  options);
  interrupt.check();
  if (options.json_schema && reply.finish_reason == FinishReason::length)
    fail(ErrorCode::invalid_argument, "the JSON is incomplete");
}

void run(RunArguments& arguments) {
  const auto refuse_if_raw = [&](bool given, std::string_view option) {
    if (given && arguments.raw)
      fail(ErrorCode::invalid_argument, "{} needs the chat template, which --raw turns off", option);
  };
  refuse_if_raw(arguments.system.has_value(), "--system");
  refuse_if_raw(!arguments.image_files.empty(), "--image");
  refuse_if_raw(!arguments.reasoning_effort.empty(), "--reasoning-effort");
  refuse_if_raw(arguments.options.reasoning_budget.has_value(), "--reasoning-budget");
  // Files are read first, so that a mistake costs no loading.
  if (arguments.schema_file) arguments.options.json_schema = read_json_text(*arguments.schema_file);
  std::vector<Image> images;
  for (const std::string& file : arguments.image_files) images.push_back(Image::load(file));
  if (arguments.prompt || arguments.raw || !input_is_terminal()) return run_once(arguments, images);
  run_chat(arguments, std::move(images));
}

}  // namespace

Command run_command() {
  const auto arguments = std::make_shared<RunArguments>();
  arguments->model.load.max_running = 1;
  GenerateOptions& options = arguments->options;
  const auto add_stop = [&options](const std::string& stop) { options.stop.push_back(stop); };
  const auto set_limit = [&options](const std::string& value) {
    options.max_tokens = value == "-1" ? std::nullopt : std::optional(parse_integer(value, 0, INT_MAX));
  };
  const auto add_image = [&files = arguments->image_files](const std::string& file) {
    files.push_back(file);
  };
  const auto set_effort = [&effort = arguments->reasoning_effort](const std::string& value) {
    Chat().set_reasoning_effort(value);
    effort = value;
  };
  Command command{"run", "Answer a prompt or piped text, or chat", {}, [arguments] { run(*arguments); }};
  arguments->model.declare(command);
  command.options.insert(
      command.options.end(),
      {
          {"PROMPT", "", "Piped text is appended to it. With neither, a chat starts",
           text(arguments->prompt)},
          {"--system", "TEXT", "A system message", text(arguments->system)},
          {"--image", "FILE", "A JPEG, PNG or WebP image for the first message; may be repeated", add_image,
           Option::Count::repeated},
          {"--reasoning-effort", "LEVEL", "none (thinking off), on, minimal, low, medium, high, xhigh or max",
           set_effort},
          {"--reasoning-budget", "N", "Close the reasoning after N tokens",
           integer(options.reasoning_budget, 0)},
          {"--json-schema", "FILE", "Answer in JSON that this JSON Schema accepts",
           text(arguments->schema_file)},
          {"--raw", "", "Continue the prompt as it is, without the chat template", flag(arguments->raw)},
          {"--max-tokens", "N", "The longest reply (default: until the context is full or it loops)",
           set_limit},
          {"--stop", "TEXT", "End the reply before this text; may be repeated", add_stop,
           Option::Count::repeated},
          {"--logprobs", "N", "Print a line of JSON for each token, with the N likeliest there",
           integer(options.logprobs, 0, 20)},
      });
  declare_sampling(command, options.sampling);
  return command;
}

}  // namespace ingot::cli
