#pragma once

#include <string_view>

namespace ingot::server {

/// One line on standard error, with control characters spelled out. It never waits for the reader.
void log_info(std::string_view message);
void log_warning(std::string_view message);

}  // namespace ingot::server
