// Completion scripts for shells, written from the commands' own options.
#include <memory>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/values.hpp"

namespace ingot::cli {
namespace {

using Commands = std::vector<Command>;

constexpr std::string_view cached_ids = "ingot list --ids 2>/dev/null";

/// What can be offered for an option's value, going by the name that the help gives it.
struct Offer {
  bool files = false;
  bool ids = false;   // of cached models
  std::string words;  // with spaces between
};

std::string replaced(std::string_view text, std::string_view characters, std::string_view format) {
  std::string result;
  for (const char character : text) {
    const bool special = characters.find(character) != std::string_view::npos;
    result += special ? fmt::format(fmt::runtime(format), character) : std::string(1, character);
  }
  return result;
}

std::string shell_word(std::string_view text) {
  return "'" + replaced(text, "'", "'\\''") + "'";
}

bool is_positional(const Option& option) {
  return !option.name.starts_with('-');
}

Offer offer_for(const Option& option) {
  const std::string& name = option.value.empty() ? option.name : option.value;
  if (name.find('|') != std::string::npos) return {.words = replaced(name, "|", " ")};
  const bool model = name == "MODEL" || name == "FOLDER";
  return {.files = model || name == "FILE" || name == "SCHEMA" || name == "OUT",
          .ids = model || name == "ID"};
}

std::string bash_action(const Option& option) {
  const Offer offer = offer_for(option);
  return fmt::format("files={:d} ids={:d} words='{}'", offer.files, offer.ids, offer.words);
}

/// For the bash 3.2 of macOS, and without the bash-completion package.
std::string bash_script(const Commands& commands) {
  std::string names;
  std::string options;
  std::string values;
  for (const Command& command : commands) {
    names += " " + command.name;
    std::string flags;
    std::string valued;
    int position = 0;
    for (const Option& option : command.options) {
      const bool positional = is_positional(option);
      if (!positional) (option.value.empty() ? flags : valued) += " " + option.name;
      if (!positional && option.value.empty()) continue;
      values += fmt::format("    {}:{}) {} ;;\n", command.name,
                            positional ? std::to_string(++position) : option.name, bash_action(option));
    }
    options += fmt::format("    {}) flags='--help{}' valued='{} ' ;;\n", command.name, flags, valued);
  }
  return fmt::format(R"sh(_ingot() {{
  local current=${{COMP_WORDS[COMP_CWORD]}} command=${{COMP_WORDS[1]}}
  local flags='' valued='' words='' files=0 ids=0 position=1 slot='' i word
  case $command in
{options}  esac
  for ((i = 2; i < COMP_CWORD; i++)); do
    word=${{COMP_WORDS[i]}}
    if [[ -n $slot ]]; then [[ $word == = ]] || slot=''
    elif [[ $valued == *" $word "* ]]; then slot=$word
    elif [[ $word != -* ]]; then position=$((position + 1))
    fi
  done
  [[ $current != = ]] || current=''
  [[ -n $slot || $current != -* ]] || slot=option
  ((COMP_CWORD > 1)) || command='' slot=command
  case $command:${{slot:-$position}} in
    :command) words='--help --version help{names}' ;;
    help:1) words='{names}' ;;
    *:option) words="$flags$valued" ;;
{values}  esac
  ((ids == 0)) || words=$({cached_ids})
  COMPREPLY=()
  for word in $words; do [[ $word != "$current"* ]] || COMPREPLY+=("$word"); done
  if ((files)); then
    compopt -o filenames 2>/dev/null
    while IFS= read -r word; do COMPREPLY+=("$word"); done < <(compgen -f -- "$current")
  fi
}}
complete -F _ingot ingot
)sh",
                     fmt::arg("names", names), fmt::arg("options", options), fmt::arg("values", values),
                     fmt::arg("cached_ids", cached_ids));
}

std::string zsh_spec(const Option& option) {
  const Offer offer = offer_for(option);
  std::string action = offer.words.empty() ? " " : "(" + offer.words + ")";
  if (offer.files || offer.ids) action = !offer.ids ? "_files" : offer.files ? "_ingot_models" : "_ingot_ids";
  const std::string help = replaced(option.help, "[]:\\", "\\{}");
  const std::string repeats = option.count == Option::Count::repeated ? "*" : "";
  if (is_positional(option)) return fmt::format("{}:{}:{}", repeats, help, action);
  const std::string name = repeats + option.name;
  if (option.value.empty()) return fmt::format("{}[{}]", name, help);
  return fmt::format("{}=[{}]:{}:{}", name, help, replaced(option.value, ":", "\\{}"), action);
}

std::string zsh_script(const Commands& commands) {
  std::string names;
  std::string cases;
  for (const Command& command : commands) {
    names += "    " + shell_word(command.name + ":" + command.summary) + "\n";
    cases += fmt::format("    {}) _arguments -S '--help[Print the help]'", command.name);
    for (const Option& option : command.options) cases += " \\\n      " + shell_word(zsh_spec(option));
    cases += " ;;\n";
  }
  return fmt::format(R"sh(#compdef ingot
_ingot_ids() {{ compadd "$@" -- ${{(f)"$({})"}} }}
_ingot_models() {{ _alternative 'models:cached model:_ingot_ids' 'files:file:_files' }}
_ingot() {{
  local -a subcommands=(
{}  )
  if ((CURRENT == 2)) || [[ $words[2] == help ]]; then
    _describe command subcommands
    return
  fi
  shift words
  ((CURRENT--))
  case $words[1] in
{}  esac
}}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _ingot "$@"; else compdef _ingot ingot; fi
)sh",
                     cached_ids, names, cases);
}

std::string fish_arguments(const Option& option) {
  const Offer offer = offer_for(option);
  const std::string words = offer.ids ? fmt::format("({})", cached_ids) : offer.words;
  return (offer.files ? " -F" : " -f") + (words.empty() ? "" : " -a " + shell_word(words));
}

std::string fish_script(const Commands& commands) {
  std::string script =
      "function __ingot_in\n  set -l words (commandline -opc)\n  contains -- \"$words[2]\" $argv\nend\n"
      "complete -c ingot -f -l help -d 'Print the help'\ncomplete -c ingot -f\n";
  for (const Command& command : commands) {
    script += fmt::format("complete -c ingot -n '__ingot_in \"\" help' -a {} -d {}\n", command.name,
                          shell_word(command.summary));
    const std::string start = fmt::format("complete -c ingot -n '__ingot_in {}'", command.name);
    for (const Option& option : command.options) {
      if (is_positional(option)) {
        script += start + fish_arguments(option) + "\n";
      } else {
        script +=
            fmt::format("{} -l {}{} -d {}\n", start, option.name.substr(2),
                        option.value.empty() ? "" : " -r" + fish_arguments(option), shell_word(option.help));
      }
    }
  }
  return script;
}

}  // namespace

Command completion_command(const Commands& commands) {
  using Writer = std::string (*)(const Commands&);
  const auto writer = std::make_shared<Writer>();
  Option shell = choice<Writer>("SHELL", "The shell", *writer,
                                {{"bash", bash_script}, {"zsh", zsh_script}, {"fish", fish_script}});
  shell.count = Option::Count::required;
  return {"completion",
          "Print a script that completes ingot's arguments in a shell",
          {shell},
          [writer, &commands] { write_output((*writer)(commands)); }};
}

}  // namespace ingot::cli
