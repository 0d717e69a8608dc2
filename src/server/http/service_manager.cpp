#include "server/http/service_manager.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstddef>
#include <utility>

#include "server/http/log.hpp"

namespace ingot::server {

ServiceManager::ServiceManager(std::string address) : address_(std::move(address)) {
  if (address_.empty()) return;
  if (address_[0] == '@') address_[0] = '\0';
  if ((address_[0] == '/' || address_[0] == '\0') && address_.size() < sizeof(sockaddr_un::sun_path))
    socket_ = socket(AF_UNIX, SOCK_DGRAM, 0);
  if (socket_ < 0) log_warning("NOTIFY_SOCKET cannot be used, so the service manager is told nothing");
}

ServiceManager::~ServiceManager() {
  if (socket_ >= 0) close(socket_);
}

void ServiceManager::notify(std::string_view state) const {
  if (socket_ < 0) return;
  sockaddr_un to{};
  to.sun_family = AF_UNIX;
  address_.copy(to.sun_path, address_.size());
  sendto(socket_, state.data(), state.size(), MSG_DONTWAIT, reinterpret_cast<const sockaddr*>(&to),
         static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + address_.size()));
}

}  // namespace ingot::server
