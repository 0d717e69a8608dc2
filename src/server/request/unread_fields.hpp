// What becomes of the fields of a request that its route did not read.
#pragma once

#include <mutex>
#include <set>
#include <string>
#include <string_view>

#include "server/http/http.hpp"
#include "server/request/body.hpp"

namespace ingot::server {

constexpr std::string_view ignored_fields_header = "X-Ignored-Fields";

/// Clients gain fields with each release, and most of those mean nothing to a local model. Any thread may
/// call it.
class UnreadFields {
 public:
  /// Call once `body` has been read. Refuses a field that is known to change the result, and a near miss of a
  /// known one. Names the others in the headers that it returns, and in the log if they are new.
  HttpHeaders review(const JsonField& body);

 private:
  void log_once(const std::string& name);

  std::mutex mutex_;
  std::set<std::string> logged_;
};

}  // namespace ingot::server
