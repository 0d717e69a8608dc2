#pragma once

#include <memory>
#include <string>

#include "ingot/engine.hpp"
#include "plan/device.hpp"

namespace ingot {

struct OpenedDevice {
  std::unique_ptr<Device> device;
  bool uses_host_memory = true;
  std::string unused_gpu;  // why `DeviceKind::automatic` took the CPU, if the machine has a GPU
};

OpenedDevice open_device(const EngineOptions& options);

}  // namespace ingot
