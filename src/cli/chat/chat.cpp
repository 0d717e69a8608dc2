#include "cli/chat/chat.hpp"

#include <algorithm>
#include <utility>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "cli/chat/history_file.hpp"
#include "cli/chat/input.hpp"
#include "cli/chat/line_editor.hpp"
#include "cli/chat/statistics.hpp"
#include "cli/console.hpp"
#include "cli/interrupt.hpp"

namespace ingot::cli {
namespace {

constexpr std::string_view key_help = R"(
Enter sends. Alt-Enter, or \ and Enter, begins a new line, and so may a paste.
Up and Down recall earlier messages, and Ctrl-R those that hold what is typed.
Ctrl-C stops a reply, or discards what is typed. Tab completes a command.
To send text that begins with a slash, double it: //like this.
)";

void tell(std::string_view text) {
  write_diagnostic(dimmed(text) + "\n");
}

class ChatLoop {
 public:
  ChatLoop(Model model, ChatSetup setup)
      : model_(std::move(model)),
        setup_(std::move(setup)),
        history_(setup_.history),
        editor_(history_.load(), command_names()) {}

  void run() {
    tell("/help lists the commands. Ctrl-C stops a reply, and Ctrl-D leaves.");
    if (!setup_.file.empty()) {
      show_loaded();
      write_diagnostic("\n");
    }
    for (std::string text; !leaving_;) {
      const LineEditor::Outcome outcome = editor_.read("> ", text);
      if (outcome == LineEditor::Outcome::end) return;
      const Input input = parse_input(text);
      if (input.command.empty() && input.text.empty()) continue;
      editor_.remember(text);
      if (outcome == LineEditor::Outcome::discarded) continue;
      history_.append(text);
      input.command.empty() ? send(input.text) : obey(input);
      if (!leaving_) write_diagnostic("\n");
    }
  }

 private:
  struct SlashCommand {
    std::string_view name;
    std::string_view argument;  // Empty if it takes none.
    std::string_view help;
    void (ChatLoop::*run)(const std::string& argument);
  };

  static std::vector<SlashCommand> commands() {
    return {
        {"/retry", "", "Answer the last message again", &ChatLoop::retry},
        {"/undo", "", "Take back the last message and its reply", &ChatLoop::undo},
        {"/clear", "", "Start again, with the same system message", &ChatLoop::clear},
        {"/image", "FILE", "Add an image to the next message", &ChatLoop::attach},
        {"/system", "[TEXT|none]", "Show, set or remove the system message", &ChatLoop::system},
        {"/set", "[NAME VALUE]", "Show the settings, or change one", &ChatLoop::set},
        {"/save", "[FILE]", "Write the chat as JSON", &ChatLoop::save},
        {"/load", "FILE", "Go on with a saved chat in place of this one", &ChatLoop::load},
        {"/stats", "", "Show the context used, the cache and the speed", &ChatLoop::stats},
        {"/help", "", "Show this", &ChatLoop::help},
        {"/exit", "", "Leave, as Ctrl-D does", &ChatLoop::leave},
    };
  }

  static std::vector<std::string> command_names() {
    std::vector<std::string> names;
    for (const SlashCommand& command : commands()) names.emplace_back(command.name);
    return names;
  }

  /// A signal to end the process, and nothing else, is passed on.
  static void report_failure(const Error& error) {
    if (error.code() == ErrorCode::cancelled) throw Error(error);
    print_error(error.what());
  }

  void obey(const Input& input) {
    const std::vector<SlashCommand> all = commands();
    const auto command = std::ranges::find(all, input.command, &SlashCommand::name);
    try {
      if (command == all.end()) {
        fail(ErrorCode::invalid_argument, "unknown command {:.40}; see /help, or send it as text with //",
             input.command);
      }
      if (command->argument.empty() && !input.text.empty())
        fail(ErrorCode::invalid_argument, "{} takes no argument", command->name);
      if (command->argument == "FILE" && input.text.empty())
        fail(ErrorCode::invalid_argument, "{} needs a file", command->name);
      (this->*command->run)(input.text);
    } catch (const Error& error) {
      report_failure(error);
    }
  }

  bool confirm(const std::string& question) {
    std::string answer;
    if (editor_.read(printable(question) + " [y/N] ", answer) != LineEditor::Outcome::entered) return false;
    const std::string word = lower_case(std::string(trimmed(answer)));
    if (word == "y" || word == "yes") return true;
    if (!word.empty() && word != "n" && word != "no") {
      editor_.remember(answer);  // It was typed ahead.
      tell("That counts as no, and is not sent. Up brings it back.");
    }
    return false;
  }

  // Turns. The conversation changes only once a reply has come.

  void send(const std::string& text) {
    unanswered_ = text;
    Conversation asked = conversation_;
    asked.add_question(text, setup_.images);
    if (!answer(std::move(asked)))
      return tell("The message is kept: /retry sends it again, and Up edits it.");
    unanswered_.reset();
    setup_.images.clear();
  }

  /// Whether `asked` got a reply, and so became the conversation.
  bool answer(Conversation asked) {
    bool answered = false;
    try {
      if (!asked.count_tokens(model_) && !make_room(asked, "")) return false;
      do {
        const TimedReply reply = generate(asked);
        if (reply.text.empty() && reply.finish_reason == FinishReason::cancelled) break;
        conversation_ = asked;
        conversation_.add_reply(reply);
        answered = true;
        is_unsaved_ = true;
        if (!filled_context(model_, reply, asked.settings.options())) break;
      } while (asked.turns().size() > 1 && make_room(asked, " and answer again"));
    } catch (const Error& error) {
      report_failure(error);
    }
    return answered;
  }

  TimedReply generate(const Conversation& asked) {
    const Interrupt interrupt;
    GenerateOptions options = asked.settings.options();
    options.logprobs = setup_.logprobs;
    options.adapter = setup_.adapter;
    options.cancel = interrupt.token();
    write_diagnostic("\n");
    TimedReply reply = print_reply(model_, asked.chat(), options, setup_.markdown);
    if (Interrupt::caught() != SIGINT) interrupt.check();
    statistics_.add(reply);
    tell(statistics_.summary(model_));
    return reply;
  }

  /// Offers to drop turns until half of the context is free. Dropping fewer would soon be asked again, and
  /// each time the whole chat must be read anew.
  bool make_room(Conversation& asked, std::string_view and_then) {
    const auto without = [&](size_t turns) {
      Conversation shorter = asked;
      shorter.drop_oldest_turns(turns);
      return shorter;
    };
    const size_t older_turns = asked.turns().size() - 1;
    if (!without(older_turns).count_tokens(model_)) {
      fail(ErrorCode::context_length_exceeded,
           "the message does not fit the context of {} tokens, even after /clear; shorten it, or raise "
           "--context",
           model_.context_tokens());
    }
    size_t count = older_turns;
    for (size_t too_few = 0; too_few + 1 < count;) {
      const size_t middle = (too_few + count) / 2;
      const std::optional<int> tokens = without(middle).count_tokens(model_);
      (tokens && *tokens <= model_.context_tokens() / 2 ? count : too_few) = middle;
    }
    if (!confirm(fmt::format("The context is full. Drop the oldest {} of {}{}?", count,
                             count_of(static_cast<int64_t>(older_turns), "turn"), and_then)))
      return false;
    asked = without(count);
    return true;
  }

  // The commands.

  void retry(const std::string& /*argument*/) {
    if (unanswered_) return send(std::string(*unanswered_));
    const std::vector<size_t> turns = conversation_.turns();
    if (turns.empty()) fail(ErrorCode::invalid_argument, "there is no message to answer again");
    Conversation asked = conversation_;
    asked.truncate(turns.back() + 1);
    if (!answer(std::move(asked))) tell("The chat is as it was.");
  }

  void undo(const std::string& /*argument*/) {
    if (const auto count = std::ssize(std::exchange(setup_.images, {})); count > 0)
      return tell(fmt::format("Took back {}.", count_of(count, "image")));
    const std::vector<size_t> turns = conversation_.turns();
    if (turns.empty()) fail(ErrorCode::invalid_argument, "there is nothing to undo");
    const std::string text = text_of(conversation_.messages[turns.back()]);
    conversation_.truncate(turns.back());
    const std::string shown = fmt::format("{:.40}", text.substr(0, text.find('\n')));
    tell(fmt::format("Took back \"{}{}\" and its reply.", shown, shown == text ? "" : "…"));
  }

  void clear(const std::string& /*argument*/) {
    conversation_.drop_oldest_turns(conversation_.messages.size());
    setup_.images.clear();
    setup_.file.clear();
    unanswered_.reset();
    tell("The chat is empty.");
  }

  void attach(const std::string& argument) {
    const Image image = Image::load(parse_path(argument));
    model_.encode(Chat().add("user", "", {image}));  // It throws if the model cannot take it.
    setup_.images.push_back(image);
    tell(fmt::format("The next message has {}.", count_of(std::ssize(setup_.images), "image")));
  }

  void system(const std::string& argument) {
    if (argument == "none") {
      conversation_.set_system(std::nullopt);
    } else if (!argument.empty()) {
      conversation_.set_system(argument);
      return tell("The system message is set.");
    }
    tell(conversation_.system().value_or("There is no system message."));
  }

  void set(const std::string& argument) {
    const auto show = [&](std::string_view name, int width) {
      const Json* value = find_member(conversation_.settings.json(), name);
      const std::string line = fmt::format("{:<{}} {}\n", name, width, value ? dump(*value) : "default");
      write_diagnostic(value ? printable(line) : dimmed(line));
    };
    if (argument.empty()) {
      for (const std::string_view name : Settings::names) show(name, 19);
      return;
    }
    const auto [name, value] = parse_setting(argument);
    Settings changed = conversation_.settings;
    changed.set(name, value.value_or(Json()));  // Without a value, this only checks the name.
    if (value) {
      changed.check(model_);
      conversation_.settings = changed;
    }
    show(name, 0);
  }

  void save(const std::string& argument) {
    const std::filesystem::path file = argument.empty() ? setup_.file : parse_path(argument);
    if (file.empty()) fail(ErrorCode::invalid_argument, "/save needs a file");
    std::error_code absent;
    if (std::filesystem::is_regular_file(file, absent) &&
        !std::filesystem::equivalent(file, setup_.file, absent) &&
        !confirm(fmt::format("Replace {}?", file.string())))
      return tell("Nothing is saved.");
    {
      const Interrupt interrupt;  // A signal waits, and so leaves no draft behind.
      conversation_.save(file);
      if (Interrupt::caught() != SIGINT) interrupt.check();
    }
    setup_.file = file;
    is_unsaved_ = false;
    tell(fmt::format("Saved {} to {}.", count_of(std::ssize(conversation_.turns()), "turn"), file.string()));
  }

  void load(const std::string& argument) {
    const std::filesystem::path file = parse_path(argument);
    Conversation loaded = Conversation::load(file);
    Settings settings = setup_.given;
    settings.update(loaded.settings);
    loaded.settings = settings;
    loaded.resume_on(model_, conversation_.model, file);
    if (is_unsaved_ && !conversation_.turns().empty() &&
        !confirm("This chat is not saved. Load in its place?"))
      return tell("Nothing is loaded.");
    conversation_ = std::move(loaded);
    is_unsaved_ = false;
    setup_.file = file;
    unanswered_.reset();
    show_loaded();
  }

  /// Shows where the chat had got to.
  void show_loaded() {
    const std::vector<size_t> turns = conversation_.turns();
    tell(fmt::format("Loaded {} from {}.", count_of(std::ssize(turns), "turn"), setup_.file.string()));
    if (turns.empty()) return;
    tell("\nThe last message was: " + text_of(conversation_.messages[turns.back()]) + "\n");
    const Json& last = conversation_.messages.back();
    if (!has_role(last, "assistant")) return tell("It has no reply yet: /retry asks for one.");
    if (output_is_terminal())
      print_answer(text_of(last), setup_.markdown && !conversation_.settings.options().json_schema);
  }

  void stats(const std::string& /*argument*/) {
    write_diagnostic(printable(statistics_.report(model_, conversation_)));
  }

  void help(const std::string& /*argument*/) {  // NOLINT(readability-convert-member-functions-to-static)
    std::string text;
    for (const SlashCommand& command : commands())
      text += fmt::format("{:<21}{}\n", fmt::format("{} {}", command.name, command.argument), command.help);
    write_diagnostic(text.append(key_help));
  }

  void leave(const std::string& /*argument*/) { leaving_ = true; }

  Model model_;
  ChatSetup setup_;
  Conversation& conversation_ = setup_.conversation;
  HistoryFile history_;
  LineEditor editor_;
  Statistics statistics_;
  std::optional<std::string> unanswered_;  // The last message, if it got no reply.
  bool is_unsaved_ = false;                // Whether a reply has come since the last save or load.
  bool leaving_ = false;
};

}  // namespace

void run_chat(const Model& model, ChatSetup setup) {
  setup.conversation.settings.check(model);
  ChatLoop(model, std::move(setup)).run();
}

}  // namespace ingot::cli
