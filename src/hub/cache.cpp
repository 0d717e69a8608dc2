#include "hub/cache.hpp"

#include <algorithm>
#include <map>

#include "base/fail.hpp"
#include "base/files.hpp"
#include "base/folder.hpp"
#include "base/json_field.hpp"
#include "checkpoint/folder/files.hpp"
#include "hub/http.hpp"
#include "hub/model_id.hpp"
#include "hub/retry.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFolderPrefix = "models--";

/// The files under `folder` at any depth, if it exists.
std::vector<fs::path> files_under(const fs::path& folder) {
  std::vector<fs::path> files;
  if (!fs::is_directory(folder)) return files;
  for (const std::string& name : list_folder(folder)) {
    const fs::path entry = folder / name;
    if (fs::is_regular_file(entry)) {
      files.push_back(entry);
    } else if (!fs::is_symlink(entry)) {
      for (fs::path& file : files_under(entry)) files.push_back(std::move(file));
    }
  }
  return files;
}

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
  const fs::path marks = folder_ / ".no_exist" / commit;
  fs::create_directories(marks);
  const File mark(marks / name, File::Mode::update);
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

std::vector<CachedModel> RepoCache::list() const {
  std::map<std::string, std::string> revisions;  // by commit
  for (const fs::path& ref : files_under(folder_ / "refs")) {
    const std::string revision = ref.lexically_relative(folder_ / "refs").string();
    const auto commit = find_commit(revision);
    if (commit && (revision == "main" || !revisions.contains(*commit))) revisions[*commit] = revision;
  }
  std::vector<CachedModel> models;
  for (const std::string& commit : list_folder(folder_ / "snapshots")) {
    const fs::path snapshot = folder_ / "snapshots" / commit;
    if (!is_sha1(commit) || !has_weights(snapshot)) continue;
    const ModelId id{repo_, revisions.contains(commit) ? revisions[commit] : commit};
    CachedModel& model = models.emplace_back(CachedModel{id.to_string(), snapshot});
    for (const fs::path& file : files_under(snapshot)) model.bytes += size_on_disk(file).value_or(0);
  }
  return models;
}

std::vector<CachedModel> list_cache(const fs::path& cache) {
  std::vector<CachedModel> models;
  if (!fs::exists(cache)) return models;
  for (std::string repo : list_folder(cache)) {
    const size_t slash = repo.find("--", kFolderPrefix.size());
    if (!repo.starts_with(kFolderPrefix) || slash == std::string::npos) continue;
    repo.replace(slash, 2, "/").erase(0, kFolderPrefix.size());
    if (!ModelId::parse(repo)) continue;
    try {
      for (CachedModel& model : RepoCache(cache, repo).list()) models.push_back(std::move(model));
    } catch (const std::runtime_error&) {
      continue;  // A model that is half made, or another user's, does not hide the rest.
    }
  }
  std::sort(models.begin(), models.end(), [](const auto& a, const auto& b) { return a.id < b.id; });
  return models;
}

std::optional<int64_t> size_on_disk(const fs::path& file) {
  std::error_code error;
  const auto bytes = static_cast<int64_t>(fs::file_size(file, error));
  return error ? std::nullopt : std::optional(bytes);
}

}  // namespace ingot
