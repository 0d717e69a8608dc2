#include "hub/cache.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/files.hpp"
#include "base/folder.hpp"
#include "base/json_field.hpp"
#include "checkpoint/folder/files.hpp"
#include "hub/gguf_files.hpp"
#include "hub/http.hpp"
#include "hub/model_id.hpp"
#include "hub/retry.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFolderPrefix = "models--";

}  // namespace

RepoCache::RepoCache(const fs::path& cache, std::string repo) : repo_(std::move(repo)) {
  if (cache.empty()) fail(ErrorCode::invalid_argument, "there is no folder for the hub cache: set HF_HOME");
  std::string name = std::string(kFolderPrefix) + repo_;
  name.replace(name.find('/'), 1, "--");
  folder_ = fs::absolute(cache) / name;
  locks_ = fs::absolute(cache) / ".locks" / name;
}

std::optional<std::string> RepoCache::find_commit(const std::string& revision) const {
  if (is_sha1(revision)) return revision;
  const fs::path ref = folder_ / "refs" / revision;
  if (!fs::is_regular_file(ref)) return std::nullopt;
  std::string commit = trimmed(read_text_file(ref));
  return is_sha1(commit) ? std::optional(std::move(commit)) : std::nullopt;
}

std::set<std::string> RepoCache::refs_to(const std::string& commit) const {
  std::set<std::string> revisions;
  for (const fs::path& ref : files_under(folder_ / "refs")) {
    std::string revision = ref.lexically_relative(folder_ / "refs").string();
    if (find_commit(revision) == commit) revisions.insert(std::move(revision));
  }
  return revisions;
}

void RepoCache::write_ref(const std::string& revision, const std::string& commit,
                          const CancelToken& cancel) const {
  if (is_sha1(revision) || find_commit(revision) == commit) return;
  const auto held = lock("refs", [&] { nap(cancel); });
  // Other programs take every file under refs/ for a ref, so the draft lies outside it.
  const File draft(folder_ / "ref.incomplete", File::Mode::update);
  draft.write(0, std::as_bytes(std::span(commit)));
  draft.sync();
  const fs::path ref = folder_ / "refs" / revision;
  fs::create_directories(ref.parent_path());
  fs::rename(draft.path(), ref);
}

bool RepoCache::is_absent(const std::string& commit, const std::string& name) const {
  if (fs::exists(folder_ / ".no_exist" / commit / name)) return true;
  try {
    const auto files = JsonField::read(folder_ / "trees" / (commit + ".json")).object("files");
    return files && !files->contains(name);
  } catch (const Error&) {
    return false;
  }
}

void RepoCache::mark_absent(const std::string& commit, const std::string& name) const {
  if (is_absent(commit, name)) return;
  const fs::path path = folder_ / ".no_exist" / commit / name;
  fs::create_directories(path.parent_path());
  const File mark(path, File::Mode::update);
}

std::unique_ptr<File> RepoCache::lock(const std::string& etag, const std::function<void()>& wait) const {
  fs::create_directories(locks_);
  for (;; wait()) {
    // Some programs delete the file as they unlock it, so it is opened anew each time.
    auto file = std::make_unique<File>(locks_ / (etag + ".lock"), File::Mode::update);
    std::error_code not_ours;  // A group may share the cache.
    fs::permissions(file->path(), fs::perms::group_write, fs::perm_options::add, not_ours);
    if (file->try_lock()) return file;
  }
}

bool RepoCache::is_being_written() const {
  const auto is_held = [](const fs::path& path) {
    try {
      return !File(path, File::Mode::read).try_lock();
    } catch (const Error&) {
      return false;  // Its holder has just removed it.
    }
  };
  const std::vector<fs::path> files = files_under(locks_);
  return std::any_of(files.begin(), files.end(), is_held);
}

void RepoCache::link(const std::string& etag, const std::string& commit, const std::string& name) const {
  const fs::path path = snapshot(commit) / name;
  const fs::path target = blob(etag).lexically_relative(path.parent_path());
  std::error_code error;
  if (fs::read_symlink(path, error) == target) return;
  fs::create_directories(path.parent_path());
  fs::remove(path);
  fs::create_symlink(target, path, error);
  if (error == std::errc::operation_not_permitted || error == std::errc::operation_not_supported) {
    fs::rename(blob(etag), path);  // The file system has no links, as on exFAT.
  } else if (error && error != std::errc::file_exists) {
    throw fs::filesystem_error("link", path, error);
  }
}

bool RepoCache::is_whole(const std::string& commit) const {
  if (!has_weights(snapshot(commit))) return false;
  // A shard that the index names may be one that the model never had, or one that has yet to arrive.
  const std::set<std::string> lacking = shards_passed_over(snapshot(commit));
  return std::all_of(lacking.begin(), lacking.end(),
                     [&](const std::string& name) { return is_absent(commit, name); });
}

std::vector<CachedModel> RepoCache::snapshots() const {
  std::vector<CachedModel> models;
  try {
    for (const std::string& commit : list_folder(folder_ / "snapshots")) {
      if (!is_sha1(commit)) continue;
      const std::set<std::string> refs = refs_to(commit);
      const ModelId id{repo_, refs.contains("main") ? "main" : refs.empty() ? commit : *refs.begin()};
      CachedModel& model = models.emplace_back(CachedModel{id.to_string(), snapshot(commit)});
      for (const fs::path& file : files_under(model.folder)) model.bytes += size_on_disk(file).value_or(0);
    }
  } catch (const std::runtime_error&) {
    return {};
  }
  return models;
}

std::vector<CachedModel> RepoCache::list() const {
  std::vector<CachedModel> models;
  for (const CachedModel& snapshot : snapshots()) {
    try {
      if (is_whole(snapshot.folder.filename().string())) models.push_back(snapshot);
    } catch (const fs::filesystem_error&) {
      continue;  // One that is another user's does not hide the rest.
    }
    ModelId id = ModelId::parse(snapshot.id).value_or(ModelId{repo_, snapshot.folder.filename().string()});
    for (const gguf::NamedModel& named : whole_gguf_models(snapshot.folder)) {
      id.quantization = named.label;
      CachedModel& model = models.emplace_back(CachedModel{id.to_string(), snapshot.folder / named.parts[0]});
      for (const std::string& part : named.parts)
        model.bytes += size_on_disk(snapshot.folder / part).value_or(0);
    }
  }
  return models;
}

std::vector<std::string> cached_repos(const fs::path& cache) {
  std::vector<std::string> repos;
  if (!fs::exists(cache)) return repos;
  for (std::string repo : list_folder(cache)) {
    const size_t slash = repo.find("--", kFolderPrefix.size());
    if (!repo.starts_with(kFolderPrefix) || slash == std::string::npos) continue;
    repo.replace(slash, 2, "/").erase(0, kFolderPrefix.size());
    if (const auto id = ModelId::parse(repo); id && id->repo == repo) repos.push_back(std::move(repo));
  }
  std::sort(repos.begin(), repos.end());
  return repos;
}

std::vector<CachedModel> list_cache(const fs::path& cache) {
  std::vector<CachedModel> models;
  for (const std::string& repo : cached_repos(cache)) {
    for (CachedModel& model : RepoCache(cache, repo).list()) models.push_back(std::move(model));
  }
  std::sort(models.begin(), models.end(), [](const auto& a, const auto& b) { return a.id < b.id; });
  return models;
}

std::vector<fs::path> files_under(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code unreadable;
  for (const std::string& name : list_folder(folder, unreadable)) {
    const fs::path entry = folder / name;
    if (fs::is_regular_file(entry, unreadable)) {
      files.push_back(entry);
    } else if (!fs::is_symlink(entry, unreadable)) {
      for (fs::path& file : files_under(entry)) files.push_back(std::move(file));
    }
  }
  return files;
}

std::set<std::string> names_under(const fs::path& folder) {
  std::set<std::string> names;
  for (const fs::path& file : files_under(folder)) names.insert(file.lexically_relative(folder).string());
  return names;
}

std::optional<int64_t> size_on_disk(const fs::path& file) {
  std::error_code error;
  const auto bytes = static_cast<int64_t>(fs::file_size(file, error));
  return error ? std::nullopt : std::optional(bytes);
}

}  // namespace ingot
