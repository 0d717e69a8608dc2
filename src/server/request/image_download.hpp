#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "ingot/progress.hpp"
#include "server/http/held_bytes.hpp"

namespace ingot::server {

/// Which images the server fetches for its clients.
struct ImagePolicy {
  std::vector<std::string> hosts;    // From `parse_image_host`.
  std::chrono::seconds timeout{30};  // For all the images of a request.

  /// Throws a `Refusal` unless the URL is HTTP or HTTPS on a listed host.
  void check(const std::string& url) const;
};

/// Checks "HOST" or "HOST:PORT", and returns its canonical form. Without a port, it stands for that of each
/// scheme.
std::string parse_image_host(const std::string& text);

/// The contents of each URL, which are added to `held`. Blocks, and throws a `Refusal` at the first that
/// fails or is redirected against the policy.
std::vector<std::string> download_images(const std::vector<std::string>& urls, const ImagePolicy& policy,
                                         const HeldBytes& held, const CancelToken& cancel);

}  // namespace ingot::server
