#include "cli/reply_arguments.hpp"

#include <filesystem>

#include "base/json.hpp"
#include "cli/chat/input.hpp"
#include "cli/console.hpp"
#include "cli/model_arguments.hpp"
#include "cli/values.hpp"

namespace ingot::cli {
namespace {

/// The value of --json-schema is the schema itself, or the file that holds it.
std::string read_schema(const std::string& value) {
  std::error_code absent;
  if (!trimmed(value).starts_with('{') || std::filesystem::exists(value, absent))
    return read_json_text(value);
  read_json(value, "--json-schema", {});  // It throws.
  return value;
}

}  // namespace

void ReplyArguments::declare(Command& command) {
  const auto add_stop = [this](const std::string& stop) { options.stop.push_back(stop); };
  const auto set_limit = [this](const std::string& value) {
    options.max_tokens = value == "-1" ? std::nullopt : std::optional(parse_integer(value, 0, INT_MAX));
  };
  const auto set_effort = [this](const std::string& value) {
    Chat().set_reasoning_effort(value);
    reasoning_effort = value;
  };
  command.options.insert(
      command.options.end(),
      {
          {"--system", "TEXT", "A system message", text(system)},
          {"--reasoning-effort", "LEVEL", "none (thinking off), on, minimal, low, medium, high, xhigh or max",
           set_effort},
          {"--reasoning-budget", "N", "Close the reasoning after N tokens",
           integer(options.reasoning_budget, 0)},
          {"--json-schema", "SCHEMA", "Answer in JSON that this JSON Schema accepts: a file, or its text",
           text(schema)},
          {"--max-tokens", "N", "The longest reply (default: until the context is full or it loops)",
           set_limit},
          {"--stop", "TEXT", "End the reply before this text; may be repeated", add_stop,
           Option::Count::repeated},
      });
  declare_sampling(command, options.sampling);
}

void ReplyArguments::settle() {
  checked_utf8(system.value_or(""), "--system");
  for (const std::string& stop : options.stop) checked_utf8(stop, "--stop");
  if (schema) options.json_schema = read_schema(*schema);
}

}  // namespace ingot::cli
