#include "base/gpu_presence.hpp"

#include <dlfcn.h>

#include <fstream>
#include <string>

#include "base/folder.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

bool is_nvidia_gpu(const fs::path& pci_device) {
  std::string vendor;
  std::string kind;
  std::ifstream(pci_device / "vendor") >> vendor;
  std::ifstream(pci_device / "class") >> kind;
  return vendor == "0x10de" && kind.starts_with("0x03");  // a display or 3D controller
}

}  // namespace

bool has_nvidia_gpu(const fs::path& root) {
  std::error_code error;
  if (fs::exists(root / "proc/driver/nvidia", error)) return true;
  const fs::path devices = root / "sys/bus/pci/devices";
  for (const std::string& name : list_folder(devices, error)) {
    if (is_nvidia_gpu(devices / name)) return true;
  }
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  if (driver == nullptr) return false;
  dlclose(driver);
  return true;
}

}  // namespace ingot
