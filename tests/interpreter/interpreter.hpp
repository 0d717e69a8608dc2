#pragma once

#include <memory>

#include "plan/device.hpp"

namespace ingot {

/// A slow device in plain f32 that defines what each op means. Its cache stays f32 whatever is asked for.
std::unique_ptr<Device> make_interpreter(int page_tokens = 16);

}  // namespace ingot
