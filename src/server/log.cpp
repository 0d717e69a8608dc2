#include "server/log.hpp"

#include <spdlog/async.h>
#include <spdlog/sinks/stdout_sinks.h>

namespace ingot::server {
namespace {

void write(spdlog::level::level_enum level, std::string_view message) {
  static const auto logger = [] {
    auto made = spdlog::create_async_nb<spdlog::sinks::stderr_sink_mt>("ingot");
    made->set_pattern("%Y-%m-%d %T.%e %l %v");
    return made;
  }();
  constexpr size_t max_bytes = 500;
  std::string line;
  for (const char byte : message.substr(0, max_bytes)) {
    const auto code = static_cast<unsigned char>(byte);
    line += code < ' ' || code == 0x7F ? fmt::format("\\x{:02x}", code) : std::string(1, byte);
  }
  logger->log(level, spdlog::string_view_t(line));
}

}  // namespace

void log_info(std::string_view message) {
  write(spdlog::level::info, message);
}

void log_warning(std::string_view message) {
  write(spdlog::level::warn, message);
}

}  // namespace ingot::server
