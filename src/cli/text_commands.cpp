// The commands that need no weights: prompt and tokenize.
#include <memory>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/model_arguments.hpp"
#include "cli/values.hpp"

namespace ingot::cli {
namespace {

Option folder_argument(std::string& folder) {
  return {"FOLDER", "", "A checkpoint folder, or the id of a cached model", text(folder),
          Option::Count::required};
}

/// Never downloads: that would fetch gigabytes of weights for the sake of one small file.
std::filesystem::path find_folder(const std::string& name) {
  std::error_code unreadable;
  if (std::filesystem::is_directory(name, unreadable)) return name;
  HubOptions hub = hub_from_environment();
  hub.offline = true;
  try {
    return locate(name, hub);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found) throw;
    fail(ErrorCode::not_found, "'{}' is neither a folder nor a model that `ingot pull` has cached", name);
  }
}

}  // namespace

Command prompt_command() {
  struct Arguments {
    std::string folder;
    std::string request;
  };
  const auto arguments = std::make_shared<Arguments>();
  const auto run = [arguments] {
    const ChatTemplate chat_template = ChatTemplate::load(find_folder(arguments->folder));
    const std::string request = read_json_text(arguments->request);
    write_output(chat_template.render(Chat::from_json(request)));
  };
  return {"prompt",
          "Print a chat request exactly as the model's template renders it",
          {folder_argument(arguments->folder),
           {"--request", "FILE", "An OpenAI chat request in JSON; - for standard input",
            text(arguments->request), Option::Count::required}},
          run};
}

Command tokenize_command() {
  struct Arguments {
    std::string folder;
    bool no_special = false;
  };
  const auto arguments = std::make_shared<Arguments>();
  const auto run = [arguments] {
    const Tokenizer tokenizer = Tokenizer::load(find_folder(arguments->folder));
    if (input_is_terminal()) print_note("type the text, then Ctrl-D");
    std::string ids;
    for (const Token token : tokenizer.encode(read_input(), !arguments->no_special)) {
      ids += (ids.empty() ? "" : ", ") + std::to_string(token);
    }
    write_output("[" + ids + "]\n");
  };
  return {"tokenize",
          "Turn standard input into a JSON array of token ids",
          {folder_argument(arguments->folder),
           {"--no-special", "", "Add no start or end token", flag(arguments->no_special)}},
          run};
}

}  // namespace ingot::cli
