#pragma once

#include <optional>
#include <string>

#include "cli/command.hpp"
#include "ingot/generation.hpp"

namespace ingot::cli {

/// The options that shape a reply to a prompt.
struct ReplyArguments {
  std::optional<std::string> system;
  std::optional<std::string> schema;  // As it was given: the schema, or its file.
  std::string reasoning_effort;
  GenerateOptions options;

  void declare(Command& command);
  /// Checks the texts, and reads the schema into `options`.
  void settle();
};

}  // namespace ingot::cli
