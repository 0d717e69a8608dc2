#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "ingot/engine.hpp"

namespace ingot::server {

/// What the server tells of a model, whether or not it is loaded.
struct ListedModel {
  enum class Status { unloaded, loading, loaded };

  std::string name;
  Inspection inspection;  // Its context is that of the latest load, if there has been one.
  bool is_on_gpu = false;
  Status status = Status::unloaded;
  std::chrono::system_clock::time_point created = std::chrono::system_clock::now();
  std::vector<std::string> adapters;  // Their names.
  std::string base;                   // If this is one of a model's adapters, the name of that model.
};

}  // namespace ingot::server
