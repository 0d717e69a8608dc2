#pragma once

#include <filesystem>
#include <string>

#include "cli/command.hpp"
#include "cli/console.hpp"
#include "ingot/engine.hpp"
#include "ingot/hub.hpp"
#include "ingot/sampling.hpp"

namespace ingot::cli {

HubOptions hub_from_environment();
/// The folder of a folder or hub id, downloaded with a progress bar if need be.
std::filesystem::path locate_model(const std::string& model,
                                   void (*print_notice)(std::string_view) = print_note);

/// MODEL and the options of every command that loads one.
struct ModelArguments {
  std::string model;
  std::string draft;
  EngineOptions engine;
  LoadOptions load;
  void (*print_notice)(std::string_view) = print_note;

  /// Call before declaring other positional arguments.
  void declare(Command& command);
  /// The same for a command that measures the decoder: it loads no tower and makes no guesses.
  void declare_plain(Command& command);

  std::filesystem::path locate() const;
  /// `load`, with the draft model found or downloaded.
  LoadOptions load_options() const;
  /// With a progress bar.
  Model load_on(const Engine& device, const std::filesystem::path& folder) const;
  /// Opens the device, finds the model and loads it.
  Model open() const;

 private:
  void declare_common(Command& command);
};

/// An option for each field of `sampling`. The library checks their ranges.
void declare_sampling(Command& command, Sampling& sampling);

}  // namespace ingot::cli
