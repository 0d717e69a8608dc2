#pragma once

#include <string>

#include "cli/command.hpp"
#include "cli/console.hpp"
#include "ingot/engine.hpp"
#include "ingot/hub.hpp"
#include "ingot/sampling.hpp"

namespace ingot::cli {

HubOptions hub_from_environment();

/// MODEL and the options of every command that loads one.
struct ModelArguments {
  std::string model;
  EngineOptions engine;
  LoadOptions load;
  void (*print_notice)(std::string_view) = print_note;

  /// Call before declaring other positional arguments.
  void declare(Command& command);
  /// The same for a command that measures the decoder: it loads no tower and makes no guesses.
  void declare_plain(Command& command);

  /// Adds --lora, for a command that takes any number of adapters.
  void declare_adapters(Command& command, std::string help);
  /// Likewise for a command that runs with one, whose name it stores in `chosen`.
  void declare_adapter(Command& command, std::string& chosen);

  /// Adds --cache-dir and its size.
  void declare_cache_dir(Command& command);

  /// Downloads no weights.
  Inspection inspect_on(const Engine& device) const;
  /// Downloads the model if need be and if it would run, with a progress bar.
  Model load_on(const Engine& device) const;
  /// Opens the device, finds the model and loads it.
  Model open() const;

 private:
  void declare_common(Command& command);
};

/// An option for each field of `sampling`. The library checks their ranges.
void declare_sampling(Command& command, Sampling& sampling);

}  // namespace ingot::cli
