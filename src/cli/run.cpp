#include <memory>
#include <optional>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/interrupt.hpp"
#include "cli/line_editor.hpp"
#include "cli/model_arguments.hpp"
#include "cli/reply_printer.hpp"
#include "cli/sampling_options.hpp"
#include "cli/values.hpp"

namespace ingot::cli {
namespace {

struct Arguments {
  ModelArguments model;
  std::optional<std::string> prompt;
  std::optional<std::string> system;
  bool raw = false;
  GenerateOptions options;
};

Chat new_chat(const Arguments& arguments) {
  Chat chat;
  if (arguments.system) chat.add("system", *arguments.system);
  return chat;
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
Chat take_turn(const Model& model, const Chat& chat, const std::string& message, GenerateOptions options) {
  const Interrupt interrupt;
  options.cancel = interrupt.token();
  Chat longer = chat;
  longer.add("user", message);
  const std::string reply = print_reply(model, model.generate(longer, options), options);
  if (Interrupt::caught() != SIGINT) interrupt.check();
  if (reply.empty() && interrupt.token().cancelled()) return chat;
  return longer.add("assistant", reply);
}

void run_chat(const Arguments& arguments) {
  const Model model = arguments.model.open();
  write_diagnostic("Ctrl-C stops a reply, /clear starts again, and Ctrl-D or /exit leaves.\n");
  LineEditor editor;
  Chat chat = new_chat(arguments);
  while (const std::optional<std::string> message = read_message(editor)) {
    if (*message == "/exit") return;
    try {
      chat = *message == "/clear" ? new_chat(arguments) : take_turn(model, chat, *message, arguments.options);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::context_length_exceeded) throw;
      print_error(std::string(error.what()) + "; send a shorter message, or /clear");
    }
    write_diagnostic("\n");
  }
}

/// PROMPT, then what is piped in.
std::string gather_prompt(const Arguments& arguments) {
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

void run_once(const Arguments& arguments) {
  const std::string prompt = gather_prompt(arguments);
  if (prompt.empty())
    fail(ErrorCode::invalid_argument, "the prompt is empty: give PROMPT, or pipe in a text");
  const Model model = arguments.model.open();
  const Interrupt interrupt;
  GenerateOptions options = arguments.options;
  options.cancel = interrupt.token();
  print_reply(model,
              arguments.raw ? model.generate(prompt, options)
                            : model.generate(new_chat(arguments).add("user", prompt), options),
              options);
  interrupt.check();
}

void run(const Arguments& arguments) {
  if (arguments.raw && arguments.system) {
    fail(ErrorCode::invalid_argument, "--system needs the chat template, which --raw turns off");
  }
  if (arguments.prompt || arguments.raw || !input_is_terminal()) return run_once(arguments);
  run_chat(arguments);
}

}  // namespace

Command run_command() {
  const auto arguments = std::make_shared<Arguments>();
  arguments->model.load.max_running = 1;
  GenerateOptions& options = arguments->options;
  const auto add_stop = [&options](const std::string& stop) { options.stop.push_back(stop); };
  Command command{"run", "Answer a prompt or piped text, or chat", {}, [arguments] { run(*arguments); }};
  arguments->model.declare(command);
  command.options.insert(
      command.options.end(),
      {
          {"PROMPT", "", "Piped text is appended to it. With neither, a chat starts",
           text(arguments->prompt)},
          {"--system", "TEXT", "A system message", text(arguments->system)},
          {"--raw", "", "Continue the prompt as it is, without the chat template", flag(arguments->raw)},
          {"--max-tokens", "N", "The longest reply (default: until the context is full)",
           integer(options.max_tokens, 0)},
          {"--stop", "TEXT", "End the reply before this text; may be repeated", add_stop,
           Option::Count::repeated},
          {"--logprobs", "N", "Print a line of JSON for each token, with the N likeliest there",
           integer(options.logprobs, 0, 20)},
      });
  declare_sampling(command, options.sampling);
  return command;
}

}  // namespace ingot::cli
