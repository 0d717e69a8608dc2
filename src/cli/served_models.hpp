// Finds and loads the models of `ingot serve`.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cli/model_arguments.hpp"
#include "server/models/pool.hpp"

namespace ingot::cli {

struct ServingArguments : ModelArguments {
  bool truncates = false;
};

struct ServedModels {
  std::unique_ptr<server::ModelPool> pool;
  int64_t later_host_bytes = 0;  // What loads that are still to come may take of the host's memory.
};

/// Throws if a request could not tell one of them from another, or from one of the `models`.
std::vector<std::string> checked_adapter_names(const std::vector<Adapter>& adapters,
                                               const std::vector<std::string>& models);

/// Loads `arguments.model` now.
ServedModels serve_one(const Engine& engine, ServingArguments arguments, const std::string& name);

/// Checks the models and downloads them, and loads none. Without `models`, it takes those of the cache that
/// would run.
ServedModels serve_several(const Engine& engine, const ServingArguments& arguments,
                           const std::vector<std::string>& models);

}  // namespace ingot::cli
