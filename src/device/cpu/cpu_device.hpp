#pragma once

#include <memory>
#include <string>
#include <vector>

#include "device/cpu/kernels.hpp"
#include "plan/device.hpp"

namespace ingot {

/// The instruction sets that this machine runs, fastest first: some of "amx", "avx512", "avx2", "neon_i8mm"
/// and "neon", and then "portable".
std::vector<std::string> cpu_instruction_sets();

/// `threads` is 0 for one a usable core, and `instruction_set` is empty for the fastest. Executables share
/// their device's threads, and may outlive it.
std::unique_ptr<Device> make_cpu_device(int threads, const std::string& instruction_set = {});
/// With at least one thread.
std::unique_ptr<Device> make_cpu_device(int threads, const cpu::Kernels& kernels);

}  // namespace ingot
