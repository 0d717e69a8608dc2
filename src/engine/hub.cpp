#include "ingot/hub.hpp"

#include "base/fail.hpp"
#include "hub/cache.hpp"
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

}  // namespace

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
