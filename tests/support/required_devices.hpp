#pragma once

#include <cstdlib>
#include <string_view>

namespace ingot {

/// Whether `$INGOT_REQUIRE`, such as "cuda,mlx", names the device. If so, its tests fail where they would
/// be skipped for lack of it.
inline bool is_required(std::string_view device) {
  const char* required = std::getenv("INGOT_REQUIRE");
  return required != nullptr && std::string_view(required).find(device) != std::string_view::npos;
}

}  // namespace ingot
