// Subcommands as plain data, so that CLI11, which is slow to compile, stays in one file.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace ingot::cli {

/// Stores an argument, or throws an `Error` that says what was expected. See "cli/values.hpp".
using Setter = std::function<void(const std::string&)>;

struct Option {
  enum class Count { optional, required, repeated };

  std::string name;   // "--name", or "NAME" for a positional argument.
  std::string value;  // What the help calls its value. Empty for a flag or a positional argument.
  std::string help;
  Setter set;
  Count count = Count::optional;
};

struct Command {
  std::string name;
  std::string summary;
  std::vector<Option> options;
  std::function<void()> run;  // Owns what the setters write to. Fails by throwing.
};

/// Runs the command that the arguments name, and returns the exit status.
int dispatch(const std::vector<Command>& commands, int argc, char** argv);

}  // namespace ingot::cli
