#include "ingot/hub.hpp"

#include <charconv>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "base/files.hpp"
#include "hub/cache.hpp"
#include "hub/http.hpp"
#include "hub/snapshot.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

template <class Action>
auto with_file_errors(const Action& action) {
  try {
    return action();
  } catch (const fs::filesystem_error& error) {
    fail(ErrorCode::io, "cannot read {}: {}", error.path1().string(), error.code().message());
  }
}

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
  const std::optional<ModelId> parsed = ModelId::parse(id);
  if (!parsed) {
    fail(ErrorCode::invalid_argument, "\"{}\" is not a hub id: expected owner/name or owner/name@revision",
         id);
  }
  return with_file_errors([&] {
    const auto cached = hub.offline ? cached_snapshot(*parsed, hub, monitor) : std::nullopt;
    return cached ? *cached : update_snapshot(*parsed, hub, monitor);
  });
}

fs::path locate(std::string_view model, const HubOptions& hub, const Monitor& monitor) {
  return with_file_errors([&] {
    fs::path path(model);
    if (fs::exists(path)) return path;
    const std::optional<ModelId> id = ModelId::parse(model);
    if (!id) {
      fail(ErrorCode::not_found, "\"{}\" is neither a folder nor a hub id of the form owner/name", model);
    }
    if (const auto cached = cached_snapshot(*id, hub, monitor)) return *cached;
    // A mistyped path is nobody else's business.
    if (const fs::path parent = *path.begin(); fs::is_directory(parent)) {
      fail(ErrorCode::not_found,
           "there is no folder {0}, though there is a folder {1}; if a model on the hub is meant, first run "
           "`ingot pull {0}`",
           model, parent.string());
    }
    return update_snapshot(*id, hub, monitor);
  });
}

std::vector<CachedModel> list_cached(const HubOptions& hub) {
  return with_file_errors([&] { return list_cache(hub.cache); });
}

}  // namespace ingot
