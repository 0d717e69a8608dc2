#include "hub/removal.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/fail.hpp"
#include "base/folder.hpp"
#include "checkpoint/folder/files.hpp"
#include "checkpoint/gguf/names.hpp"
#include "hub/cache.hpp"
#include "hub/shared_blobs.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

using Links = std::map<fs::path, fs::path>;  // where each leads next

bool lies_in(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

/// Adds `path` if it is a link, or else the links under it. What cannot be read is passed over.
void gather_links(const fs::path& path, Links& links) {
  std::error_code unreadable;
  const fs::file_status status = fs::symlink_status(path, unreadable);
  if (fs::is_directory(status)) {
    for (const std::string& name : list_folder(path, unreadable)) gather_links(path / name, links);
  } else if (fs::is_symlink(status)) {
    try {
      links[path] = next_hop(path);
    } catch (const fs::filesystem_error&) {
      return;  // It leads in a circle, or into a folder that is not ours.
    }
  }
}

/// Follows no link. Returns the bytes that are now free.
int64_t remove_tree(const fs::path& path) {
  const fs::file_status status = fs::symlink_status(path);
  int64_t bytes = 0;
  if (fs::is_directory(status)) {
    for (const std::string& name : list_folder(path)) bytes += remove_tree(path / name);
  } else if (fs::is_regular_file(status) && fs::hard_link_count(path) == 1) {
    bytes = static_cast<int64_t>(fs::file_size(path));
  }
  fs::remove(path);
  return bytes;
}

/// Decides all that goes before it removes anything.
class Removal {
 public:
  Removal(const fs::path& cache, const ModelName& name, const Monitor& monitor)
      : cache_(fs::weakly_canonical(fs::absolute(cache))),
        repo_(cache_, name.id.repo),
        id_(ModelId{name.id.repo, "main", name.id.quantization}.to_string() +
            (name.has_revision ? "@" + name.id.revision : "")),
        monitor_(monitor) {
    // Paths are compared as they are spelled, even where the file system takes another case for the same.
    const std::set<std::string> entries = fs::exists(cache_) ? list_folder(cache_) : std::set<std::string>();
    if (!entries.contains(repo_.folder().filename().string())) refuse_absent();
    if (repo_.is_being_written())
      fail(ErrorCode::io, "cannot remove {}: another program is downloading it", id_);
    for (const std::string& entry : entries) {
      if (entry.find("--") != std::string::npos) gather_links(cache_ / entry, links_);
    }
    if (!name.id.quantization.empty()) {
      choose_quantization(name);
    } else if (name.has_revision) {
      choose_revision(name.id.revision);
    } else {
      choose_all();
    }
    check_unused();
  }

  Removed run() const {
    int64_t bytes = 0;
    for (const fs::path& path : doomed_) bytes += remove_tree(path);
    for (const fs::path& target : released()) {
      if (is_shared_blob(cache_, target)) {
        bytes += sweep_shared_blob(cache_, target, monitor_).value_or(0);
      } else if (std::error_code unreadable;
                 fs::exists(target, unreadable) && !lies_in(target, repo_.folder())) {
        notify(monitor_, "{} is kept, as it lies outside the model's folder; only the link to it is gone",
               target.string());
      }
    }
    return {id_, bytes};
  }

 private:
  [[noreturn]] void refuse_absent() const {
    fail(ErrorCode::not_found, "{} is not in {}", id_, cache_.string());
  }

  /// Refs go first and blobs last, so that a removal that is cut short leaves nothing that looks whole.
  void choose_all() {
    if (!fs::is_symlink(repo_.folder())) doomed_ = {repo_.folder() / "refs", repo_.folder() / "snapshots"};
    doomed_.push_back(repo_.folder());
  }

  void refuse_linked_folders() const {
    for (const char* part : {"refs", "snapshots", "blobs", ".no_exist", "trees"}) {
      for (const fs::path& path : {repo_.folder(), repo_.folder() / part}) {
        if (!fs::is_symlink(path)) continue;
        fail(ErrorCode::io, "cannot remove only {}, as {} is a link", id_, path.string());
      }
    }
  }

  /// From every revision, unless one is named. The model's last weights take the rest of it with them.
  void choose_quantization(const ModelName& name) {
    refuse_linked_folders();
    const std::optional<std::string> commit = repo_.find_commit(name.id.revision);
    for (const CachedModel& snapshot : repo_.snapshots()) {
      if (name.has_revision && snapshot.folder.filename().string() != commit) continue;
      const std::vector<gguf::NamedModel> models = gguf::models_among(names_under(snapshot.folder));
      const gguf::NamedModel* model = gguf::choose_model(models, name.id.quantization);
      if (model == nullptr) continue;
      for (const std::string& part : model->parts) doomed_.push_back(snapshot.folder / part);
    }
    if (doomed_.empty()) refuse_absent();
    const auto is_worth_keeping = [&](const fs::path& file) {
      const bool is_model = !weight_format_of(file).empty() && !gguf::is_tower_name(file.filename().string());
      return (is_model && !is_doomed(file)) || file.extension() == ".incomplete";
    };
    if (std::ranges::none_of(files_under(repo_.folder()), is_worth_keeping)) return choose_all();
    choose_released_blobs();
  }

  void choose_revision(const std::string& revision) {
    refuse_linked_folders();
    const std::optional<std::string> commit = repo_.find_commit(revision);
    if (!commit || (is_sha1(revision) && !fs::exists(repo_.snapshot(*commit)))) refuse_absent();
    std::set<std::string> refs = repo_.refs_to(*commit);
    if (!is_sha1(revision) && refs.size() > 1) {
      refs.erase(revision);
      notify(monitor_, "the files are kept, as they are also those of the revision {}", *refs.begin());
      doomed_ = {repo_.folder() / "refs" / revision};
      return;
    }
    std::error_code none;
    std::set<std::string> others = list_folder(repo_.folder() / "snapshots", none);
    std::erase_if(others, [&](const std::string& name) { return name == *commit || !is_sha1(name); });
    if (others.empty()) return choose_all();

    for (const std::string& ref : refs) doomed_.push_back(repo_.folder() / "refs" / ref);
    doomed_.push_back(repo_.snapshot(*commit));
    doomed_.push_back(repo_.folder() / ".no_exist" / *commit);
    doomed_.push_back(repo_.folder() / "trees" / (*commit + ".json"));
    choose_released_blobs();
  }

  void choose_released_blobs() {
    for (const fs::path& target : released()) {
      if (target.parent_path() == repo_.blobs()) doomed_.push_back(target);
    }
  }

  /// The places to which only doomed links lead.
  std::set<fs::path> released() const {
    std::set<fs::path> targets;
    for (const auto& [link, target] : links_) {
      if (is_doomed(link)) targets.insert(target);
    }
    for (const auto& [link, target] : links_) {
      if (!is_doomed(link)) targets.erase(target);
    }
    return targets;
  }

  bool is_doomed(const fs::path& path) const {
    return std::any_of(doomed_.begin(), doomed_.end(),
                       [&](const fs::path& root) { return lies_in(path, root); });
  }

  /// Users and tools that merge duplicates link one model to the files of another.
  void check_unused() const {
    for (const auto& [link, target] : links_) {
      if (is_doomed(link) || !is_doomed(target)) continue;
      fail(ErrorCode::io, "cannot remove {}: {} is a link to its files; remove that model first", id_,
           link.string());
    }
  }

  fs::path cache_;
  RepoCache repo_;
  std::string id_;
  const Monitor& monitor_;
  Links links_;  // of all models and data sets
  std::vector<fs::path> doomed_;
};

}  // namespace

Removed remove_from_cache(const fs::path& cache, const ModelName& name, const Monitor& monitor) {
  if (cache.empty()) fail(ErrorCode::invalid_argument, "there is no folder for the hub cache: set HF_HOME");
  return Removal(cache, name, monitor).run();
}

}  // namespace ingot
