// What every use of libcurl starts from.
#pragma once

#include <curl/curl.h>

#include <memory>
#include <string>

namespace ingot {

using CurlHandle = std::unique_ptr<CURL, void (*)(CURL*)>;

/// With the options that all of ingot's transfers have.
CurlHandle open_curl();
/// Puts the options back to those of `open_curl`, and keeps the connections.
void reset_curl(CURL* curl);

/// A URL as libcurl reads it.
class Url {
 public:
  explicit Url(const std::string& text);

  CURLU* get() const { return handle_.get(); }
  /// In lower case. Empty if it has none, or is no URL.
  std::string part(CURLUPart which, unsigned flags = 0) const;
  /// The host, and the port if the URL names one.
  std::string authority(unsigned port_flags = 0) const;
  /// Whether its scheme is HTTP or HTTPS.
  bool is_http() const;

 private:
  std::unique_ptr<CURLU, void (*)(CURLU*)> handle_{curl_url(), curl_url_cleanup};
  bool valid_;
};

}  // namespace ingot
