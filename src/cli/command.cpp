#include "cli/command.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "cli/console.hpp"
#include "cli/help.hpp"
#include "ingot/error.hpp"

namespace ingot::cli {
namespace {

constexpr int usage_status = 2;

void declare(CLI::App& app, const Option& option) {
  const auto set = [&option](const CLI::results_t& values) {
    try {
      for (const std::string& value : values) option.set(value);
    } catch (const Error& error) {
      throw CLI::ValidationError(option.name, error.what());
    }
    return true;
  };
  CLI::Option* declared = nullptr;
  if (option.name.starts_with('-') && option.value.empty()) {
    declared = app.add_flag_callback(
                      option.name, [set] { set({""}); }, option.help)
                   ->disable_flag_override();
  } else {
    declared = app.add_option(option.name, set, option.help)->type_name(option.value);
  }
  if (!option.name.starts_with('-') && option.count == Option::Count::repeated)
    declared->expected(0, -1)->allow_extra_args();
  declared->required(option.count == Option::Count::required);
  declared->multi_option_policy(option.count == Option::Count::repeated ? CLI::MultiOptionPolicy::TakeAll
                                                                        : CLI::MultiOptionPolicy::TakeLast);
}

int refuse_usage(const std::string& problem, const std::string& program) {
  print_error(problem + " (see `" + program + " --help`)");
  return usage_status;
}

}  // namespace

int dispatch(const std::vector<Command>& commands, int argc, char** argv) {
  const bool explain = argc > 2 && std::string_view(argv[1]) == "help";
  const std::string first = argc > 1 ? argv[explain ? 2 : 1] : "";
  const auto chosen = std::find_if(commands.begin(), commands.end(),
                                   [&](const Command& command) { return command.name == first; });
  if (first == "--version") {
    write_output(version_line() + "\n");
    return 0;
  }
  if (chosen == commands.end()) {
    if (argc > 1 && first != "--help" && first != "-h" && first != "help")
      return refuse_usage("'" + first + "' is not a command", "ingot");
    CLI::App app("Runs open language and vision models from Hugging Face, MLX and GGUF checkpoints.",
                 "ingot");
    app.add_flag("--version")->description("Print the version and the devices built in");
    app.footer(examples_of(""));
    app.require_subcommand(1);
    for (const Command& command : commands) app.add_subcommand(command.name, command.summary);
    (argc > 1 ? write_output : write_diagnostic)(app.help());
    return argc > 1 ? 0 : usage_status;
  }

  CLI::App app(chosen->summary, "ingot " + chosen->name);
  for (const Option& option : chosen->options) declare(app, option);
  app.footer(examples_of(chosen->name));
  try {
    if (explain) throw CLI::CallForHelp();
    app.parse(argc - 1, argv + 1);
  } catch (const CLI::CallForHelp&) {
    write_output(app.help());
    return 0;
  } catch (const CLI::ParseError& error) {
    return refuse_usage(error.what(), app.get_name());
  }
  chosen->run();
  return 0;
}

}  // namespace ingot::cli
