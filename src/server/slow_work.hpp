#pragma once

#include <functional>
#include <future>
#include <list>
#include <mutex>
#include <string>
#include <vector>

#include "server/http/http.hpp"
#include "server/request/api_error.hpp"
#include "server/request/image_download.hpp"

namespace ingot::server {

/// Keeps the fetching and decoding of images and the compiling of schemas out of other requests' way. Any
/// thread may call it.
class SlowWork {
 public:
  /// Takes the contents of the URLs.
  using Work = std::function<HttpResponse(std::vector<std::string>)>;
  using Refuse = HttpResponse (*)(const ApiError&);

  explicit SlowWork(ImagePolicy policy) : policy_(std::move(policy)) {}

  /// A response whose task fetches `urls` on a thread of its own, and then has the transport run `work`.
  HttpResponse defer(std::vector<std::string> urls, const HeldBytes& held, Work work, Refuse refuse);

 private:
  ImagePolicy policy_;
  std::mutex mutex_;
  // Kept here, as a task is destroyed on the I/O thread, which cannot wait for one to end.
  std::list<std::future<void>> fetches_;
};

}  // namespace ingot::server
