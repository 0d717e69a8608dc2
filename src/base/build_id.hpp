#pragma once

#include <string>

namespace ingot {

/// Bytes that differ between any two builds of the program or library that holds this code. They are read
/// from memory, so they stay true when its file is replaced. Empty if there is no way to tell.
std::string build_id();

}  // namespace ingot
