#pragma once

#include "cli/command.hpp"

namespace ingot::cli {

Command run_command();
Command serve_command();
Command batch_command();
Command embed_command();
Command pull_command();
Command list_command();
Command rm_command();
Command inspect_command();
Command quantize_command();
Command perplexity_command();
Command prompt_command();
Command tokenize_command();
Command bench_command();
/// Keeps a reference to `commands`, which it may then join.
Command completion_command(const std::vector<Command>& commands);

}  // namespace ingot::cli
