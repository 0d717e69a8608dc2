#include "hub/snapshot.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/folder.hpp"
#include "checkpoint/folder/files.hpp"
#include "hub/cache.hpp"
#include "hub/damage.hpp"
#include "hub/download.hpp"
#include "hub/errors.hpp"
#include "hub/pending_snapshot.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

std::optional<fs::path> find_cut_file(const fs::path& folder) {
  const std::set<std::string> names = list_folder(folder);
  std::set<std::string> needed = choose_text_files(names);
  needed.merge(choose_weights(names, folder));
  const auto cut = std::find_if(needed.begin(), needed.end(),
                                [&](const std::string& name) { return looks_cut(folder / name); });
  return cut == needed.end() ? std::nullopt : std::optional(folder / *cut);
}

/// The first file of the model, if the cache has all of its parts.
std::optional<fs::path> cached_gguf(const ModelId& id, const std::string& commit, const RepoCache& cache,
                                    const HubOptions& hub, const Monitor& monitor) {
  const fs::path folder = cache.snapshot(commit);
  const std::vector<gguf::NamedModel> models = whole_gguf_models(folder);
  const gguf::NamedModel* model = gguf::choose_model(models, id.quantization);
  if (model == nullptr) return std::nullopt;
  if (id.quantization.empty()) announce_choice(id, *model, monitor);
  for (const std::string& part : model->parts) {
    if (!looks_cut(folder / part)) continue;
    try {
      return update_snapshot({id.repo, commit, model->parts[0]}, hub, monitor);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::cancelled) throw;
      fail(error.code(), "{} is damaged; {}", (folder / part).string(), error.what());
    }
  }
  return folder / model->parts[0];
}

/// Whether a name from the hub stays inside the snapshot, and is not hidden.
bool is_plain_name(const std::string& name) {
  const fs::path path(name);
  const auto is_plain = [](const fs::path& part) { return !part.empty() && !part.string().starts_with('.'); };
  return !path.empty() && path.is_relative() && std::all_of(path.begin(), path.end(), is_plain) &&
         std::none_of(name.begin(), name.end(), [](uint8_t byte) { return byte < 0x20; });
}

Omissions fill_companions(Remote& remote, const RepoCache& cache, const Monitor& monitor) {
  const fs::path folder = cache.snapshot(remote.commit());
  Omissions omissions;
  std::vector<std::string> wanted;
  for (const std::string& name : remote.names()) {
    const fs::path path(name);
    if (!is_plain_name(name)) {
      if (!name.starts_with('.')) omissions["not a plain name"].insert(name);
    } else if (is_companion(path)) {
      wanted.push_back(name);
    } else if (!fs::exists(folder / path)) {
      omissions[kNotACompanion].insert(path.has_parent_path() ? (*path.begin() / "*").string() : name);
    }
  }
  if (wanted.size() > kMaxCompanions)
    fail(ErrorCode::bad_checkpoint, "it has more than {} templates and documents", kMaxCompanions);
  std::vector<RemoteFile> missing;
  for (const std::string& name : wanted) {
    std::optional<RemoteFile> file;
    try {
      const bool has_tensors = name.ends_with(".safetensors");  // too large to compare
      file = has_tensors ? remote.describe(name) : needs_download(remote, folder, name, monitor);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::not_found) throw;
      omissions["listed by the hub, but not served"].insert(
          name);  // as by a mirror that holds only some files
    }
    if (!file) continue;
    if (const std::string reason = oversize_of(name, file->bytes); !reason.empty()) {
      omissions[reason].insert(name);
    } else {
      missing.push_back(std::move(*file));
    }
  }
  download(remote, cache, missing, monitor);
  return omissions;
}

}  // namespace

fs::path update_snapshot(const ModelId& id, const HubOptions& hub, const Monitor& monitor) {
  return PendingSnapshot(id, hub, monitor).finish();
}

std::optional<fs::path> cached_snapshot(const ModelId& id, const HubOptions& hub, const Monitor& monitor) {
  const RepoCache cache(hub.cache, id.repo);
  const std::optional<std::string> commit = cache.find_commit(id.revision);
  if (!commit) return std::nullopt;
  if (!id.quantization.empty() || !cache.is_whole(*commit))
    return cached_gguf(id, *commit, cache, hub, monitor);
  fs::path folder = cache.snapshot(*commit);
  const auto is_settled = [&](const char* name) {
    return fs::exists(folder / name) || cache.is_absent(*commit, name);
  };
  const std::optional<fs::path> cut = find_cut_file(folder);
  if (!cut && std::all_of(kTextFiles.begin(), kTextFiles.end(), is_settled)) return folder;
  try {
    return update_snapshot({id.repo, *commit}, hub, monitor);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::cancelled) throw;
    if (cut) fail(error.code(), "{} is damaged; {}", cut->string(), error.what());
    // Most models lack some of those files, so a copy with a tokenizer is worth using as it is.
    if (!fs::exists(folder / kTokenizerFileName) && !fs::exists(folder / kTekkenFileName)) throw;
    if (!hub.offline)
      notify(monitor, "the cached copy is used, though it may lack a small file: {}", error.what());
    return folder;
  }
}

Omissions fetch_companions(const ModelId& id, const fs::path& snapshot, const HubOptions& hub,
                           const Monitor& monitor) {
  std::optional<Remote> remote;
  std::string obstacle = "offline mode is on (HF_HUB_OFFLINE)";
  try {
    if (!hub.offline) remote.emplace(ModelId{id.repo, snapshot.filename().string()}, hub, monitor);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::cancelled) throw;
    obstacle = error.what();
  }
  if (remote)
    return downloading(id, [&] { return fill_companions(*remote, RepoCache(hub.cache, id.repo), monitor); });
  notify(monitor,
         "the hub was not asked for the terms of {}, so the copy lacks any licence or README that is not "
         "cached: {}",
         id.to_string(), obstacle);
  return {};
}

}  // namespace ingot
