#include "checkpoint/link_bounds.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "checkpoint/json_object.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

bool lies_under(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

/// A clone's `.git` is the user's own, and may hold a token. Only git-annex keeps a checkpoint's files there.
bool is_git_metadata(const fs::path& relative) {
  return std::find(relative.begin(), relative.end(), ".git") != relative.end() &&
         !lies_under(relative, ".git/annex/objects");
}

}  // namespace

LinkBounds::LinkBounds(const fs::path& folder) {
  std::error_code absent;  // Reading the config will say so.
  const fs::path root = fs::canonical(folder, absent);
  if (absent) return;
  roots_.push_back(root);
  // The roots below are not resolved: a `blobs` that is itself a link would lead anywhere.
  for (fs::path snapshot = root; snapshot.has_relative_path(); snapshot = snapshot.parent_path()) {
    const fs::path repo = snapshot.parent_path().parent_path();
    if (snapshot.parent_path().filename() != "snapshots" || !repo.filename().string().starts_with("models--"))
      continue;
    roots_.push_back(snapshot);
    roots_.push_back(repo / "blobs");
    // huggingface_hub may turn a model's blobs into links to a store that all models of the cache share.
    const fs::path shared = repo.parent_path() / "blobs";
    if (fs::exists(shared / ".huggingface-shared-blobs", absent)) roots_.push_back(shared);
    break;
  }
}

bool LinkBounds::contain(const fs::path& resolved) const {
  return std::any_of(roots_.begin(), roots_.end(), [&](const fs::path& root) {
    return lies_under(resolved, root) && !is_git_metadata(resolved.lexically_relative(root));
  });
}

void LinkBounds::check(const fs::path& file) const {
  std::error_code absent;
  const fs::path resolved = fs::canonical(file, absent);
  if (absent || contain(resolved)) return;
  fail(ErrorCode::bad_checkpoint,
       "{} is a link that leads outside the checkpoint, to {}; if you mean that file to go into the copy, "
       "put it "
       "in the link's place",
       file.string(), printable(resolved.string()));
}

}  // namespace ingot
