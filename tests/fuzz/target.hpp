#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "ingot/error.hpp"

// What a file of targets/ defines, with FUZZ_TARGET. Targets run from the project's root.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace ingot {

/// Stops the run if a property that holds for every input does not.
inline void require(bool holds, const char* property) {
  if (holds) return;
  (void)std::fprintf(stderr, "does not hold: %s\n", property);
  std::abort();
}

/// Whether `action` ran to its end. An `Error` is a clean refusal; any other exception is a finding.
template <class Action>
bool accepts(const Action& action) {
  try {
    action();
    return true;
  } catch (const Error& error) {
    require(*error.what() != '\0', "a refusal says why");
    return false;
  }
}

}  // namespace ingot

/// Makes `function`, which takes a `std::string_view`, the target of this file.
#define FUZZ_TARGET(function)                                                \
  extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  \
    (function)(std::string_view(reinterpret_cast<const char*>(data), size)); \
    return 0;                                                                \
  }
