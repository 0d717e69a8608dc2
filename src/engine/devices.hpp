#pragma once

#include <memory>

#include "ingot/engine.hpp"
#include "plan/device.hpp"

namespace ingot {

std::unique_ptr<Device> open_device(const EngineOptions& options);

}  // namespace ingot
