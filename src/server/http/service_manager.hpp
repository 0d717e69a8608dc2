#pragma once

#include <string>
#include <string_view>

namespace ingot::server {

/// Speaks systemd's notification protocol.
class ServiceManager {
 public:
  /// `address` is a socket's path, or '@' and an abstract name. If it is empty, nothing is sent.
  explicit ServiceManager(std::string address);
  ServiceManager(const ServiceManager&) = delete;
  ServiceManager& operator=(const ServiceManager&) = delete;
  ~ServiceManager();

  /// Sends a state such as "READY=1". A manager that does not listen is no reason to wait or to fail.
  void notify(std::string_view state) const;

 private:
  std::string address_;
  int socket_ = -1;
};

}  // namespace ingot::server
