#include "base/gpu_presence.hpp"

#include <dlfcn.h>

#include <fstream>
#include <string>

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
  for (fs::directory_iterator entry(root / "sys/bus/pci/devices", error), end; !error && entry != end;
       entry.increment(error)) {
    if (is_nvidia_gpu(entry->path())) return true;
  }
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  if (driver == nullptr) return false;
  dlclose(driver);
  return true;
}

}  // namespace ingot
