#include "hub/http.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <exception>

#include "base/curl.hpp"
#include "base/encodings.hpp"
#include "base/fail.hpp"

namespace ingot {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMaxRedirects = 10;
constexpr long kBufferBytes = 512 << 10;
constexpr int64_t kMaxIgnoredBytes = 16 << 20;  // of the body of an error or a redirect

void stop_if_cancelled(const CancelToken& cancel) {
  if (cancel.cancelled()) fail(ErrorCode::cancelled, "cancelled");
}

/// Such as "https://huggingface.co". Empty unless `url` is an HTTP or HTTPS address.
std::string origin_of(const std::string& url) {
  const Url parsed(url);
  return parsed.is_http() ? parsed.part(CURLUPART_SCHEME) + "://" + parsed.authority(CURLU_NO_DEFAULT_PORT)
                          : "";
}

/// The state of one exchange, shared with libcurl's callbacks.
struct Transfer {
  CURL* curl;
  const HttpRequest& request;
  const CancelToken& cancel;
  std::chrono::seconds patience;
  Clock::time_point last_heard = Clock::now();
  HttpResponse response;
  int64_t ignored_bytes = 0;
  std::exception_ptr error;

  /// Exceptions must not pass through libcurl.
  template <class Action>
  size_t receive(size_t count, const Action& action) noexcept {
    try {
      stop_if_cancelled(cancel);
      curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
      action();
      last_heard = Clock::now();
      return count;
    } catch (...) {
      error = std::current_exception();
      return 0;
    }
  }

  static size_t on_header(char* data, size_t /*one*/, size_t count, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    return transfer.receive(count, [&] {
      const std::string line(data, count);
      if (const size_t colon = line.find(':'); colon != std::string::npos) {
        transfer.response.headers[lower_case(line.substr(0, colon))] = trimmed(line.substr(colon + 1));
      }
    });
  }

  static size_t on_body(char* data, size_t /*one*/, size_t count, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    return transfer.receive(count, [&] {
      const long status = transfer.response.status;
      if (status / 100 == 2) return transfer.request.on_body(transfer.response, {data, count});
      transfer.ignored_bytes += static_cast<int64_t>(count);
      if (transfer.ignored_bytes <= kMaxIgnoredBytes) return;
      fail(ErrorCode::network, "an answer with status {} went on for over {}", status,
           format_bytes(kMaxIgnoredBytes));
    });
  }

  /// Called at least once a second. True ends the transfer.
  static int on_tick(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    const auto& transfer = *static_cast<const Transfer*>(self);
    return transfer.cancel.cancelled() || Clock::now() - transfer.last_heard > transfer.patience ? 1 : 0;
  }

  void attach() {
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, this);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, this);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, this);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  }
};

/// Sets what every request has in common.
void configure(CURL* curl, const HubOptions& options, const std::string& proxy) {
  reset_curl(curl);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, kBufferBytes);
  curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  // Even when empty, these two keep libcurl from looking at the environment.
  curl_easy_setopt(curl, CURLOPT_PROXY, proxy.c_str());
  curl_easy_setopt(curl, CURLOPT_NOPROXY, options.no_proxy.c_str());
  if (!options.ca_file.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, options.ca_file.c_str());
    curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, options.ca_file.c_str());
  }
  if (!options.ca_folder.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAPATH, options.ca_folder.c_str());
    curl_easy_setopt(curl, CURLOPT_PROXY_CAPATH, options.ca_folder.c_str());
  }
}

/// Until a server has answered, failing to connect means that there is no network, and waiting won't help.
bool may_pass(CURLcode code, bool answered) {
  switch (code) {
    case CURLE_PARTIAL_FILE:
    case CURLE_GOT_NOTHING:
    case CURLE_RECV_ERROR:
    case CURLE_SEND_ERROR:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
      return true;
    case CURLE_ABORTED_BY_CALLBACK:
    case CURLE_COULDNT_CONNECT:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_SSL_CONNECT_ERROR:
      return answered;
    default:
      return false;
  }
}

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpClient::HttpClient(HubOptions options, CancelToken cancel)
    : options_(std::move(options)), cancel_(std::move(cancel)), curl_(open_curl()) {
  while (options_.endpoint.ends_with('/')) options_.endpoint.pop_back();
  origin_ = origin_of(options_.endpoint);
  if (origin_.empty()) {
    fail(ErrorCode::invalid_argument, "the hub endpoint \"{}\" is not an http:// or https:// address",
         printable(options_.endpoint));
  }
  if (!std::all_of(options_.token.begin(), options_.token.end(),
                   [](char c) { return c > ' ' && c < 0x7f; })) {
    fail(ErrorCode::invalid_argument, "the hub token holds a space, a line break or a non-ASCII character");
  }
  if (options_.timeout_seconds < 1) {
    fail(ErrorCode::invalid_argument, "the hub timeout is {} s, but must be at least 1",
         options_.timeout_seconds);
  }
}

HttpResponse HttpClient::send(const HttpRequest& request) {
  std::string url = options_.endpoint + request.path;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    HttpResponse response = exchange(url, request);
    const char* target = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &target);
    if (target == nullptr || (request.on_redirect && !request.on_redirect(response))) return response;
    const std::string from = origin_of(url);
    const std::string to = origin_of(target);
    if (to.empty() || (from.starts_with("https:") && !to.starts_with("https:"))) {
      fail(ErrorCode::network, "{} redirected to an unsafe address: {}", from,
           printable(to.empty() ? target : to));
    }
    url = target;
  }
  fail(ErrorCode::network, "{} redirected more than {} times", origin_, kMaxRedirects);
}

HttpResponse HttpClient::exchange(const std::string& url, const HttpRequest& request) {
  CURL* curl = curl_.get();
  const std::string origin = origin_of(url);
  const std::string& proxy = origin.starts_with("https:") ? options_.https_proxy : options_.http_proxy;
  configure(curl, options_, proxy);
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_NOBODY, request.on_body ? 0L : 1L);
  if (request.offset > 0 || request.bytes > 0) {
    const std::string last = request.bytes > 0 ? std::to_string(request.offset + request.bytes - 1) : "";
    curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-{}", request.offset, last).c_str());
  }

  // Sizes and offsets must count the file's own bytes.
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Accept-Encoding: identity"), curl_slist_free_all);
  if (has_token() && origin == origin_) {
    curl_slist_append(headers.get(), ("Authorization: Bearer " + options_.token).c_str());
  }
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());

  std::array<char, CURL_ERROR_SIZE> detail{};
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  Transfer transfer{curl, request, cancel_, std::chrono::seconds(options_.timeout_seconds)};
  transfer.attach();
  const CURLcode code = curl_easy_perform(curl);
  // Closing a connection later may still use these, and they end with this call.
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 1L);

  answered_ = answered_ || transfer.response.status != 0;
  if (transfer.error) std::rethrow_exception(transfer.error);
  stop_if_cancelled(cancel_);
  if (code == CURLE_OK) return std::move(transfer.response);

  const std::string cause = code == CURLE_ABORTED_BY_CALLBACK
                                ? fmt::format("nothing arrived for {} s", options_.timeout_seconds)
                                : printable(detail[0] != 0 ? detail.data() : curl_easy_strerror(code));
  const std::string message =
      fmt::format("the request to {} failed{}: {}", origin, proxy.empty() ? "" : " (a proxy is set)", cause);
  if (may_pass(code, answered_)) throw TransientError(message);
  throw Error(ErrorCode::network, message);
}

std::string trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return std::string(text.substr(first, text.find_last_not_of(kSpace) + 1 - first));
}

}  // namespace ingot
