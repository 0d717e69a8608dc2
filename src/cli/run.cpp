#include <memory>
#include <optional>
#include <utility>

#include "base/fail.hpp"
#include "cli/chat/chat.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/interrupt.hpp"
#include "cli/model_arguments.hpp"
#include "cli/reply_arguments.hpp"
#include "cli/reply_printer.hpp"
#include "cli/terminal_mode.hpp"
#include "cli/values.hpp"
#include "ingot/model.hpp"

namespace ingot::cli {
namespace {

struct RunArguments {
  ModelArguments model;
  std::optional<std::string> prompt;
  std::vector<std::string> image_files;
  std::optional<std::string> chat_file;
  bool raw = false;
  bool no_markdown = false;
  bool no_history = false;
  ReplyArguments reply;
};

/// The saved chat, if there is one, with what the command line changes in it.
Conversation open_conversation(const RunArguments& arguments) {
  Conversation conversation;
  if (arguments.chat_file) conversation = Conversation::load(*arguments.chat_file);
  if (arguments.reply.system) conversation.set_system(arguments.reply.system);
  return conversation;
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

void print_one_reply(const Model& model, const Prompt& prompt, GenerateOptions options, bool markdown) {
  std::optional<TerminalMode> quiet;
  if (markdown && can_draw_output()) quiet.emplace(TerminalMode::Use::reply);
  const Interrupt interrupt;
  options.cancel = interrupt.token();
  const TimedReply reply = print_reply(model, prompt, options, markdown);
  interrupt.check();
  if (options.json_schema && reply.finish_reason == FinishReason::length)
    fail(ErrorCode::invalid_argument, "the JSON is incomplete");
}

void check_arguments(const RunArguments& arguments) {
  const auto refuse_if_raw = [&](bool given, std::string_view option) {
    if (given && arguments.raw)
      fail(ErrorCode::invalid_argument, "{} needs the chat template, which --raw turns off", option);
  };
  refuse_if_raw(arguments.reply.system.has_value(), "--system");
  refuse_if_raw(arguments.chat_file.has_value(), "--resume");
  refuse_if_raw(!arguments.image_files.empty(), "--image");
  refuse_if_raw(!arguments.reply.reasoning_effort.empty(), "--reasoning-effort");
  refuse_if_raw(arguments.reply.options.reasoning_budget.has_value(), "--reasoning-budget");
  checked_utf8(arguments.prompt.value_or(""), "PROMPT");
}

void run(RunArguments& arguments) {
  check_arguments(arguments);
  // Files are read first, so that a mistake costs no loading.
  arguments.reply.settle();
  GenerateOptions& options = arguments.reply.options;
  ChatSetup setup{.conversation = open_conversation(arguments),
                  .file = arguments.chat_file.value_or(""),
                  .logprobs = options.logprobs,
                  .adapter = options.adapter,
                  .markdown = !arguments.no_markdown && !arguments.raw,
                  .history = !arguments.no_history};
  for (const std::string& file : arguments.image_files) setup.images.push_back(Image::load(file));
  const bool is_chat = !arguments.prompt && !arguments.raw && input_is_terminal();
  const std::string prompt = is_chat ? "" : gather_prompt(arguments);
  if (!is_chat && prompt.empty() && setup.images.empty())
    fail(ErrorCode::invalid_argument, "the prompt is empty: give PROMPT, or pipe in a text");

  Conversation& conversation = setup.conversation;
  if (is_chat || arguments.chat_file) {
    setup.given = Settings(options, arguments.reply.reasoning_effort);
    conversation.settings.update(setup.given);
  }
  const Model model = arguments.model.open();
  if (arguments.raw) return print_one_reply(model, prompt, options, setup.markdown);
  if (arguments.chat_file) {
    setup.given.check(model);  // First, so that the file is not blamed for an option.
    conversation.resume_on(model, arguments.model.model, setup.file);
    options = conversation.settings.options();
    options.logprobs = setup.logprobs;
    options.adapter = setup.adapter;
  }
  conversation.model = arguments.model.model;
  if (is_chat) return run_chat(model, std::move(setup));
  Chat chat = conversation.chat().add("user", prompt, setup.images);
  if (!arguments.reply.reasoning_effort.empty()) chat.set_reasoning_effort(arguments.reply.reasoning_effort);
  print_one_reply(model, chat, options, setup.markdown);
}

}  // namespace

Command run_command() {
  const auto arguments = std::make_shared<RunArguments>();
  arguments->model.load.max_running = 1;
  const auto add_image = [&files = arguments->image_files](const std::string& file) {
    files.push_back(file);
  };
  Command command{"run", "Answer a prompt or piped text, or chat", {}, [arguments] { run(*arguments); }};
  arguments->model.declare(command);
  arguments->model.declare_cache_dir(command);
  arguments->model.declare_adapter(command, arguments->reply.options.adapter);
  command.options.insert(
      command.options.end(),
      {
          {"PROMPT", "", "Piped text is appended to it. With neither, a chat starts",
           text(arguments->prompt)},
          {"--image", "FILE", "An image for the first message; may be repeated", add_image,
           Option::Count::repeated},
          {"--resume", "FILE", "Go on with a chat that /save wrote", text(arguments->chat_file)},
          {"--no-markdown", "", "Show Markdown on a terminal as it is written", flag(arguments->no_markdown)},
          {"--no-history", "", "Neither read nor write the file of typed messages",
           flag(arguments->no_history)},
          {"--raw", "", "Continue the prompt as it is, without the chat template", flag(arguments->raw)},
          {"--logprobs", "N", "Print a line of JSON for each token, with the N likeliest there",
           integer(arguments->reply.options.logprobs, 0, 20)},
      });
  arguments->reply.declare(command);
  return command;
}

}  // namespace ingot::cli
