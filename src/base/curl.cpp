#include "base/curl.hpp"

#include "base/encodings.hpp"
#include "base/fail.hpp"

namespace ingot {

CurlHandle open_curl() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CurlHandle curl(started == CURLE_OK ? curl_easy_init() : nullptr, curl_easy_cleanup);
  if (!curl) fail(ErrorCode::network, "libcurl could not start");
  reset_curl(curl.get());
  return curl;
}

void reset_curl(CURL* curl) {
  curl_easy_reset(curl);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "ingot");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
}

Url::Url(const std::string& text)
    : valid_(text.find('\0') == std::string::npos &&
             curl_url_set(get(), CURLUPART_URL, text.c_str(), 0) == CURLUE_OK) {}

std::string Url::part(CURLUPart which, unsigned flags) const {
  char* value = nullptr;
  if (!valid_ || curl_url_get(get(), which, &value, flags) != CURLUE_OK) return {};
  const std::unique_ptr<char, void (*)(void*)> owner(value, curl_free);
  return lower_case(value);
}

std::string Url::authority(unsigned port_flags) const {
  const std::string port = part(CURLUPART_PORT, port_flags);
  return part(CURLUPART_HOST) + (port.empty() ? "" : ":" + port);
}

bool Url::is_http() const {
  const std::string scheme = part(CURLUPART_SCHEME);
  return scheme == "http" || scheme == "https";
}

}  // namespace ingot
