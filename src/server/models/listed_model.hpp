#pragma once

#include <chrono>
#include <string>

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
};

}  // namespace ingot::server
