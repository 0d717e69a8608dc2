#include "checkpoint/hub/snapshot.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "checkpoint/hub/download.hpp"
#include "checkpoint/hub/needed_files.hpp"
#include "checkpoint/json_object.hpp"
#include "checkpoint/safetensors.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

/// The files still to fetch. The weights come last, so that whole weights mean a whole model.
std::vector<RemoteFile> find_missing(Remote& remote, const fs::path& folder) {
  const std::set<std::string> weights = choose_weights(remote.names(), folder);
  if (weights.empty()) {
    fail(ErrorCode::unsupported, "it has no {} or {}; other weight formats are not supported",
         kSingleFileName, kIndexFileName);
  }
  if (!remote.names().contains("config.json")) fail(ErrorCode::bad_checkpoint, "it has no config.json");

  std::vector<RemoteFile> missing;
  // People edit configs in place, so only weights are replaced for having the wrong size.
  for (const std::string& name : choose_text_files(remote.names())) {
    if (!fs::exists(folder / name)) missing.push_back(remote.describe(name));
  }
  for (const std::string& name : weights) {
    if (!remote.names().contains(name)) {
      fail(ErrorCode::bad_checkpoint, "{} names {}, which the model does not have", kIndexFileName,
           printable(name));
    }
    RemoteFile file = remote.describe(name);
    if (size_on_disk(folder / name) != file.bytes) missing.push_back(std::move(file));
  }
  return missing;
}

fs::path fill_snapshot(const ModelId& id, const HubOptions& hub, const Monitor& monitor) {
  const RepoCache cache(hub.cache, id.repo);
  if (hub.offline) {
    fail(ErrorCode::not_found, "offline mode is on (HF_HUB_OFFLINE), and {} holds no whole copy",
         hub.cache.string());
  }
  Remote remote(id, hub, monitor.cancel);
  fs::path folder = cache.snapshot(remote.commit());
  if (remote.names().contains(kIndexFileName) && !fs::exists(folder / kIndexFileName)) {
    // Without the index, there is no total to report progress against.
    download(remote, cache, {remote.describe(kIndexFileName)}, {.cancel = monitor.cancel});
  }
  download(remote, cache, find_missing(remote, folder), monitor);
  for (const char* name : kTextFiles) {
    if (!remote.names().contains(name)) cache.mark_absent(remote.commit(), name);
  }
  cache.write_ref(id.revision, remote.commit(), monitor.cancel);
  return folder;
}

/// Runs `fill_snapshot` for one revision of `id`, and names the model in any error.
fs::path fetch(const ModelId& id, const std::string& revision, const HubOptions& hub,
               const Monitor& monitor) {
  try {
    return fill_snapshot({id.repo, revision}, hub, monitor);
  } catch (const fs::filesystem_error& error) {
    fail(ErrorCode::io, "cannot download {}: {}: {}", id.to_string(), error.path1().string(),
         error.code().message());
  } catch (const Error& error) {
    if (error.code() == ErrorCode::cancelled) throw;
    fail(error.code(), "cannot download {}: {}", id.to_string(), error.what());
  }
}

}  // namespace

fs::path update_snapshot(const ModelId& id, const HubOptions& hub, const Monitor& monitor) {
  return fetch(id, id.revision, hub, monitor);
}

std::optional<fs::path> cached_snapshot(const ModelId& id, const HubOptions& hub, const Monitor& monitor) {
  const RepoCache cache(hub.cache, id.repo);
  const std::optional<std::string> commit = cache.find_commit(id.revision);
  if (!commit || !has_weights(cache.snapshot(*commit))) return std::nullopt;
  fs::path folder = cache.snapshot(*commit);
  const auto is_settled = [&](const char* name) {
    return fs::exists(folder / name) || cache.is_absent(*commit, name);
  };
  if (std::all_of(kTextFiles.begin(), kTextFiles.end(), is_settled)) return folder;
  try {
    return fetch(id, *commit, hub, monitor);
  } catch (const Error& error) {
    // Most models lack some of those files, so a copy with a tokenizer is worth using as it is.
    if (error.code() == ErrorCode::cancelled || !fs::exists(folder / "tokenizer.json")) throw;
    return folder;
  }
}

}  // namespace ingot
