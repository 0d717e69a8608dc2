#include "server/access.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "base/encodings.hpp"
#include "server/request/unread_fields.hpp"

namespace ingot::server {
namespace {

/// The origins of editors' and desktop programs' web views. No page on the web can have one.
constexpr auto web_views =
    std::to_array<std::string_view>({"vscode-webview://*", "vscode-file://*", "app://*", "file://*",
                                     "tauri://*", "http://tauri.localhost", "https://tauri.localhost"});

/// Nobody can register a name under these. Containers know their host as `host.docker.internal` or the like.
constexpr auto private_domains =
    std::to_array<std::string_view>({".localhost", ".internal", ".local", ".localdomain", ".home.arpa"});

/// Takes a time that depends on the length of `given` alone.
bool matches_secret(std::string_view given, std::string_view secret) {
  volatile size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i) {
    difference = difference | static_cast<unsigned char>(given[i] ^ secret[i % secret.size()]);
  }
  return difference == 0;
}

bool is_made_of(std::string_view text, std::string_view besides_letters_and_digits) {
  return std::ranges::all_of(text, [&](char byte) {
    return std::isalnum(static_cast<unsigned char>(byte)) != 0 ||
           besides_letters_and_digits.find(byte) != std::string_view::npos;
  });
}

bool is_ipv4(const std::string& name) {
  in_addr address{};
  return inet_pton(AF_INET, name.c_str(), &address) == 1;
}

bool is_this_machine(const std::string& name) {
  return name == "localhost" || name.ends_with(".localhost") || name == "[::1]" ||
         (name.starts_with("127.") && is_ipv4(name));
}

/// Whether no public name server could point this name at the machine: an address, a name without a domain,
/// or a private one.
bool cannot_be_rebound(const std::string& name) {
  if (name.empty()) return false;
  if (name.starts_with('[') || is_ipv4(name) || name.find('.') == std::string::npos) return true;
  return std::ranges::any_of(private_domains,
                             [&](std::string_view domain) { return name.ends_with(domain); });
}

bool matches_origin(std::string_view origin, std::string_view pattern) {
  if (pattern != "*" && !pattern.ends_with("://*")) return origin == pattern;
  // The response repeats it.
  return origin.starts_with(pattern.substr(0, pattern.size() - 1)) && is_made_of(origin, "+-._:/[]");
}

/// Whether the page is on the server's own site, as behind a proxy that serves both, or on this machine.
bool is_own_page(const HttpRequest& request, const Access& access) {
  // Browsers send this only over TLS or to a loopback name, neither of which a rebound name has.
  if (request.header("sec-fetch-site") == "same-origin") return true;
  const std::string_view origin = request.header("origin");
  if (!origin.starts_with("http://") && !origin.starts_with("https://")) return false;
  const std::string_view authority = origin.substr(origin.find("//") + 2);
  const std::string name = host_name(authority);
  if (authority == request.header("host"))
    return is_this_machine(name) || std::ranges::count(access.hosts, name) > 0;
  return access.origins.empty() && is_this_machine(name);
}

}  // namespace

std::string_view bearer_token(const HttpRequest& request) {
  const std::string_view header = request.header("authorization");
  const std::string scheme(header.substr(0, header.find(' ') + 1));
  return lower_case(scheme) == "bearer " ? header.substr(scheme.size()) : std::string_view();
}

std::string host_name(std::string_view authority) {
  const size_t before_port = authority.find_last_not_of("0123456789");
  if (before_port != std::string_view::npos && authority[before_port] == ':')
    authority = authority.substr(0, before_port);
  if (authority.ends_with('.')) authority.remove_suffix(1);
  const bool is_ipv6 = authority.starts_with('[') && authority.ends_with(']');
  if (!is_made_of(authority, is_ipv6 ? "[]:.%" : "-._")) return {};
  return lower_case(std::string(authority));
}

std::optional<ApiError> Access::refuse_foreign(const HttpRequest& request) const {
  const std::string_view host = request.header("host");
  const std::string name = host_name(host);
  if (checks_host && !host.empty() && !cannot_be_rebound(name) && std::ranges::count(hosts, name) == 0) {
    return ApiError{
        403,
        fmt::format("the request is for the host '{}', which the server does not list with --allow-host",
                    host.substr(0, 300)),
        "forbidden_host"};
  }
  if (!request.headers.contains("origin") || shares_with(request) || is_own_page(request, *this))
    return std::nullopt;
  return ApiError{
      403,
      fmt::format("the request is from a page of '{}', which the server does not list with --cors",
                  request.header("origin").substr(0, 300)),
      "forbidden_origin"};
}

bool Access::is_authorized(const HttpRequest& request) const {
  return api_keys.empty() || std::ranges::any_of(api_keys, [&](const std::string& key) {
           return matches_secret(request.header("x-api-key"), key) ||
                  matches_secret(bearer_token(request), key);
         });
}

bool Access::shares_with(const HttpRequest& request) const {
  const auto matches = [&](std::string_view pattern) {
    return matches_origin(request.header("origin"), pattern);
  };
  return std::ranges::any_of(origins, matches) || std::ranges::any_of(web_views, matches);
}

void Access::add_cors_headers(const HttpRequest& request, HttpHeaders& headers) const {
  headers["Vary"] = "Origin";
  if (!shares_with(request)) return;
  headers["Access-Control-Allow-Origin"] =
      std::ranges::count(origins, "*") > 0 ? "*" : request.header("origin");
  headers["Access-Control-Expose-Headers"] = ignored_fields_header;
  if (request.method != "OPTIONS") return;
  headers["Access-Control-Allow-Methods"] = "GET, POST, DELETE";
  const std::string_view names = request.header("access-control-request-headers");
  if (is_made_of(names, ", !#$%&'*+-.^_`|~")) headers["Access-Control-Allow-Headers"] = names;
  headers["Access-Control-Max-Age"] = "600";
}

}  // namespace ingot::server
