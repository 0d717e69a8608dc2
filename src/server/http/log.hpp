#pragma once

#include <string_view>

namespace ingot::server {

/// One line on standard error, with control characters spelled out. It never waits for the reader: lines that
/// cannot be written are dropped, and counted in the next that can.
void log_info(std::string_view message) noexcept;
void log_warning(std::string_view message) noexcept;

}  // namespace ingot::server
