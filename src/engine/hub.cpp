#include "ingot/hub.hpp"

#include <charconv>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "base/files.hpp"
#include "hub/cache.hpp"
#include "hub/errors.hpp"
#include "hub/http.hpp"
#include "hub/model_source.hpp"
#include "hub/removal.hpp"
#include "hub/snapshot.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

/// The variables of huggingface_hub, curl and OpenSSL.
struct Environment {
  using Names = std::initializer_list<const char*>;

  const std::function<const char*(const char*)>& lookup;

  /// The value of the first of these variables that is set and not empty.
  std::string text(Names names) const {
    for (const char* name : names) {
      if (const char* value = lookup(name); value != nullptr && *value != 0) return value;
    }
    return {};
  }

  bool flag(Names names) const {
    const std::string value = lower_case(trimmed(text(names)));
    return value == "1" || value == "on" || value == "yes" || value == "true";
  }

  fs::path path(Names names, const fs::path& otherwise = {}) const {
    const std::string value = text(names);
    if (value == "~" || value.starts_with("~/")) return text({"HOME"}) + value.substr(1);
    return value.empty() ? otherwise : fs::path(value);
  }
};

/// Empty if `folder` is.
fs::path under(const fs::path& folder, const char* name) {
  return folder.empty() ? folder : folder / name;
}

std::string find_token(const Environment& environment, const fs::path& home) {
  if (environment.flag({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return {};
  std::string token = trimmed(environment.text({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}));
  if (!token.empty()) return token;
  try {
    return trimmed(read_text_file(environment.path({"HF_TOKEN_PATH"}, under(home, "token"))));
  } catch (const Error&) {
    return {};  // There is none, or it is another user's in a shared home.
  }
}

int parse_timeout(const std::string& text) {
  int seconds = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, seconds).ptr != end || seconds < 1) {
    fail(ErrorCode::invalid_argument, "HF_HUB_DOWNLOAD_TIMEOUT is \"{}\", but must be whole seconds from 1",
         text);
  }
  return seconds;
}

ModelName require_name(std::string_view id, const HubOptions& hub, Among among, ErrorCode code) {
  const auto name = with_file_errors("read", [&] { return read_model_name(id, hub, among); });
  if (name) return *name;
  fail(code,
       "\"{}\" is not a hub id such as owner/name or owner/name@revision, nor the name of a cached model{}",
       id, hint_at_cached(id, hub));
}

}  // namespace

HubOptions HubOptions::from_environment(const std::function<const char*(const char*)>& lookup) {
  const Environment environment{lookup};
  const fs::path caches = environment.path({"XDG_CACHE_HOME"}, under(environment.path({"HOME"}), ".cache"));
  const fs::path home = environment.path({"HF_HOME"}, under(caches, "huggingface"));

  HubOptions hub;
  hub.cache = environment.path({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, under(home, "hub"));
  if (const std::string text = environment.text({"HF_ENDPOINT"}); !text.empty()) hub.endpoint = trimmed(text);
  hub.token = find_token(environment, home);
  hub.offline = environment.flag({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  hub.http_proxy = environment.text({"http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"});
  hub.https_proxy = environment.text({"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"});
  hub.no_proxy = environment.text({"no_proxy", "NO_PROXY"});
  hub.ca_file = environment.path({"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"});
  hub.ca_folder = environment.path({"SSL_CERT_DIR"});
  if (std::error_code unreadable; fs::is_directory(hub.ca_file, unreadable)) {
    hub.ca_folder = hub.ca_file;
    hub.ca_file.clear();
  }
  if (const std::string text = environment.text({"HF_HUB_DOWNLOAD_TIMEOUT"}); !text.empty()) {
    hub.timeout_seconds = parse_timeout(trimmed(text));
  }
  return hub;
}

fs::path pull(std::string_view id, const HubOptions& hub, const Monitor& monitor) {
  const ModelId parsed = require_name(id, hub, Among::whole_if_any, ErrorCode::invalid_argument).id;
  return with_file_errors("read", [&] {
    const auto cached = hub.offline ? cached_snapshot(parsed, hub, monitor) : std::nullopt;
    return cached ? *cached : update_snapshot(parsed, hub, monitor);
  });
}

fs::path locate(std::string_view model, const HubOptions& hub, const Monitor& monitor) {
  return ModelSource(model, hub, monitor).fetch();
}

std::vector<CachedModel> list_cached(const HubOptions& hub) {
  return with_file_errors("read", [&] { return list_cache(hub.cache); });
}

Removed remove_cached(std::string_view id, const HubOptions& hub, const Monitor& monitor) {
  const ModelName name = require_name(id, hub, Among::all, ErrorCode::not_found);
  return with_file_errors("remove", [&] { return remove_from_cache(hub.cache, name, monitor); });
}

}  // namespace ingot
