#include "checkpoint/export/link_bounds.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "checkpoint/json_object.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

bool lies_under(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

/// Hidden files, such as `.env` or those of a clone's `.git`, are the user's own and may hold a token. Only
/// git-annex keeps a checkpoint's files there.
bool is_hidden(const fs::path& relative) {
  const auto hides = [](const fs::path& step) { return step != "." && step.string().starts_with('.'); };
  return std::any_of(relative.begin(), relative.end(), hides) && !lies_under(relative, ".git/annex/objects");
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
    return lies_under(resolved, root) && !is_hidden(resolved.lexically_relative(root));
  });
}

void LinkBounds::check(const fs::path& file) const {
  std::error_code absent;
  const fs::path resolved = fs::canonical(file, absent);
  if (absent || contain(resolved)) return;
  fail(ErrorCode::bad_checkpoint,
       "{} is a link that leads outside the checkpoint or to a hidden file, namely {}; if you mean that file "
       "to go into the copy, put it in the link's place",
       file.string(), printable(resolved.string()));
}

}  // namespace ingot
