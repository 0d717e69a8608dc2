#include "hub/snapshot.hpp"

#include <algorithm>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "base/folder.hpp"
#include "checkpoint/folder/files.hpp"
#include "hub/cache.hpp"
#include "hub/damage.hpp"
#include "hub/retry.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

/// Told how many of a file's bytes are there. Throws to cancel.
using OnBytes = std::function<void(int64_t)>;

/// Appends what `partial` lacks, and returns the checksum of it all.
std::string complete(Remote& remote, const RemoteFile& file, const File& partial, const Monitor& monitor,
                     const OnBytes& on_bytes) {
  int64_t size = partial.size();
  Checksum checksum(file.etag, file.bytes);
  partial.read_pieces(size, [&](int64_t /*offset*/, std::span<const std::byte> piece) {
    checksum.add(piece);
    on_bytes(size);
  });
  const auto receive = [&](int64_t offset, std::string_view text) {
    // A server without ranges sends again what is already here.
    text.remove_prefix(std::min(size - offset, static_cast<int64_t>(text.size())));
    const auto bytes = std::as_bytes(std::span(text));
    partial.write(size, bytes);
    checksum.add(bytes);
    size += std::ssize(bytes);
    on_bytes(size);
  };
  const auto attempt = [&] {
    if (size < file.bytes) remote.read(file, size, receive);
  };
  retry(monitor, attempt, size);
  return checksum.finish();
}

void fetch_blob(Remote& remote, const RepoCache& cache, const RemoteFile& file, const Monitor& monitor,
                const OnBytes& on_bytes) {
  const fs::path path = cache.partial_blob(file.etag);
  for (;;) {
    const File partial(path, File::Mode::update);
    const bool resumed = partial.size() > 0;
    const std::string found = complete(remote, file, partial, monitor, on_bytes);
    if (found == file.etag) {
      partial.sync();
      fs::rename(path, cache.blob(file.etag));
      return;
    }
    fs::remove(path);
    // What an earlier run left may have been the damaged part.
    if (resumed) continue;
    fail(ErrorCode::network, "{} arrived damaged: its checksum is {}, but should be {}", printable(file.name),
         found, file.etag);
  }
}

/// Weights take too long to hash again, unless there is reason to.
bool has_blob(const RepoCache& cache, const RemoteFile& file) {
  const fs::path blob = cache.blob(file.etag);
  if (size_on_disk(blob) != file.bytes) return false;
  const fs::path kind = fs::path(file.name).extension();
  return (kind == ".safetensors" && ends_properly(blob, kind)) || has_etag(blob, file.etag);
}

void check_space(const RepoCache& cache, const std::vector<RemoteFile>& files) {
  int64_t needed = 0;
  for (const RemoteFile& file : files) {
    if (size_on_disk(cache.blob(file.etag)) == file.bytes) continue;
    needed += std::max<int64_t>(0, file.bytes - size_on_disk(cache.partial_blob(file.etag)).value_or(0));
  }
  std::error_code unknown;
  const fs::space_info space = fs::space(cache.blobs(), unknown);
  // Some network file systems report no capacity at all.
  if (!unknown && space.capacity > 0 && space.available < static_cast<uintmax_t>(needed)) {
    fail(ErrorCode::io, "it needs {} of disk space, but {} has {} free", format_bytes(needed),
         cache.blobs().string(), format_bytes(static_cast<int64_t>(space.available)));
  }
}

/// Puts `files` into the commit's snapshot, in order. A file appears there only once it is whole and checked.
void download(Remote& remote, const RepoCache& cache, const std::vector<RemoteFile>& files,
              const Monitor& monitor) {
  if (files.empty()) return;
  fs::create_directories(cache.blobs());
  check_space(cache, files);
  int64_t total = 0;
  for (const RemoteFile& file : files) total += file.bytes;

  int64_t before = 0;
  for (const RemoteFile& file : files) {
    const OnBytes on_bytes = [&](int64_t bytes) {
      report(monitor, {Progress::Stage::download, before + std::min(bytes, file.bytes), total, file.name});
    };
    const auto lock = cache.lock(file.etag, [&] {
      on_bytes(size_on_disk(cache.partial_blob(file.etag)).value_or(0));
      nap(monitor.cancel);
    });
    if (has_blob(cache, file)) {
      on_bytes(file.bytes);
    } else {
      fetch_blob(remote, cache, file, monitor, on_bytes);
    }
    cache.link(file.etag, remote.commit(), file.name);
    before += file.bytes;
  }
}

/// The files still to fetch. The weights come last, so that whole weights mean a whole model.
std::vector<RemoteFile> find_missing(Remote& remote, const fs::path& folder, const Monitor& monitor) {
  const std::set<std::string> weights = choose_weights(remote.names(), folder);
  if (weights.empty()) {
    if (remote.names().contains(kAdapterFileName)) fail(ErrorCode::unsupported, "it {}", kIsAnAdapter);
    fail(ErrorCode::unsupported, "it has no {} or {}; other weight formats are not supported",
         kSingleFileName, kIndexFileName);
  }
  if (!remote.names().contains(kConfigFileName)) fail(ErrorCode::bad_checkpoint, "it has no config.json");

  std::vector<RemoteFile> missing;
  for (const std::string& name : choose_text_files(remote.names())) {
    if (auto file = needs_download(remote, folder, name, monitor)) missing.push_back(std::move(*file));
  }
  for (const std::string& name : weights) {
    if (!remote.names().contains(name)) {
      fail(ErrorCode::bad_checkpoint, "{} names {}, which the model does not have", kIndexFileName,
           printable(name));
    }
    RemoteFile file = remote.describe(name);
    const std::optional<int64_t> bytes = size_on_disk(folder / name);
    if (bytes == file.bytes && !looks_cut(folder / name)) continue;
    if (bytes) notify(monitor, "the cached {} is damaged, so it is fetched again", printable(name));
    missing.push_back(std::move(file));
  }
  return missing;
}

fs::path fill_snapshot(const ModelId& id, const HubOptions& hub, const Monitor& monitor) {
  const RepoCache cache(hub.cache, id.repo);
  if (hub.offline) {
    fail(ErrorCode::not_found, "offline mode is on (HF_HUB_OFFLINE), and {} holds no whole copy",
         hub.cache.string());
  }
  Remote remote(id, hub, monitor);
  fs::path folder = cache.snapshot(remote.commit());
  if (remote.names().contains(kIndexFileName)) {
    // Without the index, there is no total to report progress against.
    if (const auto index = needs_download(remote, folder, kIndexFileName, monitor))
      download(remote, cache, {*index}, {.cancel = monitor.cancel, .on_notice = monitor.on_notice});
  }
  download(remote, cache, find_missing(remote, folder, monitor), monitor);
  for (const char* name : kTextFiles) {
    if (!remote.names().contains(name)) cache.mark_absent(remote.commit(), name);
  }
  cache.write_ref(id.revision, remote.commit(), monitor.cancel);
  return folder;
}

std::optional<fs::path> find_cut_file(const fs::path& folder) {
  const std::set<std::string> names = list_folder(folder);
  std::set<std::string> needed = choose_text_files(names);
  needed.merge(choose_weights(names, folder));
  const auto cut = std::find_if(needed.begin(), needed.end(),
                                [&](const std::string& name) { return looks_cut(folder / name); });
  return cut == needed.end() ? std::nullopt : std::optional(folder / *cut);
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

/// Runs `work`, and names the model in any error.
template <class Work>
auto downloading(const ModelId& id, const Work& work) {
  try {
    return work();
  } catch (const fs::filesystem_error& error) {
    fail(ErrorCode::io, "cannot download {}: {}: {}", id.to_string(), error.path1().string(),
         error.code().message());
  } catch (const Error& error) {
    if (error.code() == ErrorCode::cancelled) throw;
    fail(error.code(), "cannot download {}: {}", id.to_string(), error.what());
  }
}

/// Runs `fill_snapshot` for one revision of `id`.
fs::path fetch(const ModelId& id, const std::string& revision, const HubOptions& hub,
               const Monitor& monitor) {
  return downloading(id, [&] { return fill_snapshot({id.repo, revision}, hub, monitor); });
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
  const std::optional<fs::path> cut = find_cut_file(folder);
  if (!cut && std::all_of(kTextFiles.begin(), kTextFiles.end(), is_settled)) return folder;
  try {
    return fetch(id, *commit, hub, monitor);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::cancelled) throw;
    if (cut) fail(error.code(), "{} is damaged; {}", cut->string(), error.what());
    // Most models lack some of those files, so a copy with a tokenizer is worth using as it is.
    if (!fs::exists(folder / kTokenizerFileName)) throw;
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
