#include "server/request/image_download.hpp"

#include <algorithm>
#include <utility>

#include "base/curl.hpp"
#include "base/fail.hpp"
#include "server/request/api_error.hpp"

namespace ingot::server {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t max_bytes = size_t{32} << 20;  // of all the images of a request
constexpr int max_redirects = 5;

/// The transfer is given the very object that was checked, so no two parsers can disagree about its host.
void check_url(const Url& url, const ImagePolicy& policy, std::string_view what) {
  if (!url.is_http())
    throw Refusal({400, fmt::format("{} is not a valid HTTP or HTTPS URL", what), "invalid_image_url"});
  const std::string scheme = url.part(CURLUPART_SCHEME);
  const std::string host = url.part(CURLUPART_HOST);
  const std::string port = url.part(CURLUPART_PORT, CURLU_DEFAULT_PORT);
  const auto listed = [&](const std::string& name) { return std::ranges::count(policy.hosts, name) > 0; };
  if (listed(host + ":" + port) || (port == (scheme == "http" ? "80" : "443") && listed(host))) return;
  throw Refusal(
      {400,
       fmt::format(
           "{} is on {:.300}, which the server does not list with --image-host; send the image as a data URI",
           what, url.authority()),
       "invalid_image_url"});
}

class Downloader {
 public:
  Downloader(const ImagePolicy& policy, const HeldBytes& held, CancelToken cancel)
      : policy_(policy), held_(held), cancel_(std::move(cancel)) {
    curl_easy_setopt(curl_.get(), CURLOPT_WRITEFUNCTION, &receive);
    curl_easy_setopt(curl_.get(), CURLOPT_WRITEDATA, this);
    curl_easy_setopt(curl_.get(), CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl_.get(), CURLOPT_XFERINFOFUNCTION, &is_cancelled);
    curl_easy_setopt(curl_.get(), CURLOPT_XFERINFODATA, this);
  }

  std::string download(std::string location) {
    for (int redirects = 0;; ++redirects) {
      const Url url(location);
      check_url(url, policy_, redirects == 0 ? "an image's URL" : "the target of an image's redirect");
      const long status = get(url);
      if (status == 200) return std::move(body_);
      const char* next = nullptr;
      curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &next);
      if (next == nullptr) give_up(url, fmt::format("the status was {}", status));
      if (redirects == max_redirects)
        give_up(url, fmt::format("it passes the limit of {} redirects", max_redirects));
      location = next;
    }
  }

 private:
  static size_t receive(char* data, size_t /*one*/, size_t size, void* context) noexcept {
    auto& self = *static_cast<Downloader*>(context);
    self.received_ += size;
    if (self.received_ > max_bytes) return 0;
    try {
      self.held_.add(size);
      if (self.held_.is_too_much()) throw Refusal({503, self.held_.excess(), HeldBytes::excess_code});
      self.body_.append(data, size);
      return size;
    } catch (const std::exception&) {
      self.failure_ = std::current_exception();
      return 0;
    }
  }

  static int is_cancelled(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) noexcept {
    return static_cast<Downloader*>(context)->cancel_.cancelled() ? 1 : 0;
  }

  /// Names only the host, as the rest of a URL may hold a secret.
  [[noreturn]] static void give_up(const Url& url, std::string_view cause) {
    throw Refusal({400, fmt::format("an image could not be fetched from {}: {}", url.authority(), cause),
                   "failed_to_download_image"});
  }

  /// Returns the status.
  long get(const Url& url) {
    body_.clear();
    const auto left =
        static_cast<long>(std::chrono::ceil<std::chrono::milliseconds>(deadline_ - Clock::now()).count());
    curl_easy_setopt(curl_.get(), CURLOPT_CURLU, url.get());
    curl_easy_setopt(curl_.get(), CURLOPT_TIMEOUT_MS, left);
    const CURLcode code = left > 0 ? curl_easy_perform(curl_.get()) : CURLE_OPERATION_TIMEDOUT;
    curl_easy_setopt(curl_.get(), CURLOPT_CURLU, static_cast<CURLU*>(nullptr));
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
    if (received_ > max_bytes)
      give_up(url, fmt::format("the request's images pass the limit of {}", format_bytes(max_bytes)));
    if (code == CURLE_OPERATION_TIMEDOUT)
      give_up(url, fmt::format("the request's images pass the limit of {} s", policy_.timeout.count()));
    if (code != CURLE_OK) give_up(url, curl_easy_strerror(code));
    long status = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &status);
    return status;
  }

  const ImagePolicy& policy_;
  const HeldBytes& held_;
  CancelToken cancel_;
  Clock::time_point deadline_ = Clock::now() + policy_.timeout;
  CurlHandle curl_ = open_curl();
  std::string body_;
  size_t received_ = 0;
  std::exception_ptr failure_;  // Of `receive`.
};

}  // namespace

void ImagePolicy::check(const std::string& url) const {
  check_url(Url(url), *this, "an image's URL");
}

std::string parse_image_host(const std::string& text) {
  std::string authority = Url("http://" + text).authority();
  if (authority.empty() || text.find_first_of("/@?#* ") != std::string::npos)
    fail(ErrorCode::invalid_argument, "'{}' is not a host name, with or without a port", text);
  return authority;
}

std::vector<std::string> download_images(const std::vector<std::string>& urls, const ImagePolicy& policy,
                                         const HeldBytes& held, const CancelToken& cancel) {
  Downloader downloader(policy, held, cancel);
  std::vector<std::string> files;
  for (const std::string& url : urls) files.push_back(downloader.download(url));
  return files;
}

}  // namespace ingot::server
