// What --help and --version say beyond the options.
#pragma once

#include <string>
#include <string_view>

namespace ingot::cli {

/// The end of a command's help; for an empty name, of the program's.
std::string examples_of(std::string_view command);
/// Such as "ingot 0.1.0 (devices: cpu, cuda)".
std::string version_line();

}  // namespace ingot::cli
