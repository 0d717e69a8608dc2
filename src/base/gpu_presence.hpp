// Whether the machine has a GPU, found without the library that would drive it.
#pragma once

#include <filesystem>

namespace ingot {

#if defined(__APPLE__) && defined(__aarch64__)
inline constexpr bool kHasAppleGpu = true;
#else
inline constexpr bool kHasAppleGpu = false;
#endif

/// Whether there is an NVIDIA GPU on the PCI bus, or a driver for one, as in WSL and in sandboxes that show
/// no bus. Reads `proc` and `sys` under `root`.
bool has_nvidia_gpu(const std::filesystem::path& root = "/");

}  // namespace ingot
