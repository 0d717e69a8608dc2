#include "checkpoint/export/companions.hpp"

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "base/folder.hpp"
#include "checkpoint/folder/files.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxCompanionBytes = int64_t{256} << 20;
constexpr int kMaxCompanionDepth = 8;  // of folders
/// In the folders that are copied whole. Links can make a few folders hold any number.
constexpr size_t kMaxWalkedEntries = 16 * kMaxCompanions;

/// What other programs read of a tokenizer or a processor, beside `kTextFiles`.
constexpr std::array kOtherProgramsFiles = {"tokenizer.model", "added_tokens.json",
                                            "vocab.json",      "merges.txt",
                                            "tekken.json",     "video_preprocessor_config.json"};
/// Words in the names of files and folders of terms, such as LICENSE-MODEL, USAGE_POLICY or LICENSES/.
constexpr std::array kTermWords = {"readme",     "licen",    "notice",     "copying",     "copyright",
                                   "terms",      "policy",   "policies",   "eula",        "agreement",
                                   "legal",      "patent",   "authors",    "citation",    "attribution",
                                   "acknowledg", "credits",  "disclaimer", "third_party", "third-party",
                                   "model_card", "modelcard"};
/// A document at the top of the folder may hold terms under any name.
constexpr std::array kDocumentTypes = {".md", ".txt", ".rst", ".pdf", ".html", ".rtf", ".docx"};

template <size_t N>
bool is_among(const std::string& text, const std::array<const char*, N>& choices) {
  return std::find(choices.begin(), choices.end(), text) != choices.end();
}

bool has_term_word(const fs::path& name) {
  const std::string text = lower_case(name.string());
  return std::any_of(kTermWords.begin(), kTermWords.end(),
                     [&](const char* word) { return text.find(word) != std::string::npos; });
}

bool is_side_file(const fs::path& name) {
  return name == kMtpFileName || name == kExtraFileName;
}

/// Whether all that lies under this folder is a companion. Of any other, only terms that lie directly in it
/// are.
bool is_copied_whole(const fs::path& folder) {
  return *folder.begin() == kTemplateFolder || has_term_word(*folder.begin());
}

bool lies_under(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

/// Hidden files, such as `.env` or those of a clone's `.git`, are the user's own and may hold a token. Only
/// git-annex keeps a checkpoint's files there.
bool is_hidden(const fs::path& relative) {
  const auto hides = [](const fs::path& step) { return step != "." && step.string().starts_with('.'); };
  return std::any_of(relative.begin(), relative.end(), hides) && !lies_under(relative, ".git/annex/objects");
}

/// Follows a link only to where `bounds` allow, and looks inside a folder only once it has passed them.
class CompanionSearch {
 public:
  CompanionSearch(fs::path folder, const LinkBounds& bounds, const std::set<fs::path>& rewritten)
      : folder_(std::move(folder)), bounds_(bounds), rewritten_(rewritten) {}

  Companions run() && {
    std::error_code error;
    const fs::path resolved = fs::canonical(folder_, error);
    if (error) fail(ErrorCode::io, "cannot list {}: {}", folder_.string(), error.message());
    walk({}, resolved);
    return std::move(found_);
  }

 private:
  void walk(const fs::path& name, const fs::path& resolved) {
    ancestors_.push_back(resolved);
    std::error_code error;
    for (const std::string& entry : list_folder(resolved, error)) {
      const fs::path child = name / entry;
      if (entry.starts_with('.') || rewritten_.contains(child)) continue;
      if (!name.empty() && !is_copied_whole(name) && !is_companion(child)) {
        omit(fs::path(name) / "*", kNotACompanion);
      } else {
        visit(child, resolved / entry);
      }
    }
    if (error) omit(name / "*", error.message());
    ancestors_.pop_back();
  }

  void visit(const fs::path& name, const fs::path& path) {
    if (name.has_parent_path() && ++walked_ > kMaxWalkedEntries) refuse_count(kMaxWalkedEntries);
    std::error_code error;
    const fs::path resolved = fs::canonical(path, error);
    if (error && is_among(name.string(), kTextFiles)) {  // Without it, the copy would be another model.
      fail(ErrorCode::not_found, "cannot read {}: {}", (folder_ / name).string(), error.message());
    }
    if (error) return omit(name, "a link that leads nowhere");
    if (!bounds_.contain(resolved))
      return omit(name, "a link that leads outside the checkpoint or to a hidden file");
    if (fs::is_directory(resolved, error)) return visit_folder(name, resolved);
    if (!is_companion(name)) return omit(name, kNotACompanion);
    const auto bytes = static_cast<int64_t>(fs::file_size(resolved, error));
    if (error) return omit(name, "not a regular file");
    if (const std::string reason = oversize_of(name, bytes); !reason.empty()) return omit(name, reason);
    found_.files[name] = resolved;
    if (found_.files.size() > kMaxCompanions) refuse_count(kMaxCompanions);
  }

  void visit_folder(const fs::path& name, const fs::path& resolved) {
    if (std::find(ancestors_.begin(), ancestors_.end(), resolved) != ancestors_.end())
      return omit(name, "a link to a folder that holds it");
    if (std::ssize(ancestors_) > kMaxCompanionDepth)
      return omit(name, fmt::format("over {} folders deep", kMaxCompanionDepth));
    if (name.has_parent_path() && !is_copied_whole(name)) return omit(name, kNotACompanion);
    walk(name, resolved);
  }

  void omit(const fs::path& name, const std::string& reason) {
    found_.omissions[reason].insert(name.string());
  }

  [[noreturn]] void refuse_count(size_t most) const {
    fail(ErrorCode::bad_checkpoint, "{} has more than {} templates and documents", folder_.string(), most);
  }

  fs::path folder_;
  const LinkBounds& bounds_;
  const std::set<fs::path>& rewritten_;
  std::vector<fs::path> ancestors_;  // resolved
  size_t walked_ = 0;
  Companions found_;
};

}  // namespace

bool holds_terms(const fs::path& name) {
  const std::string type = lower_case(name.extension().string());
  if (name.empty() || !weight_format_of(name).empty() || is_among(name.string(), kOtherProgramsFiles))
    return false;
  const auto depth = std::distance(name.begin(), name.end());
  return has_term_word(*name.begin()) || (depth == 1 && is_among(type, kDocumentTypes)) ||
         (depth == 2 && has_term_word(name.filename()));
}

bool is_companion(const fs::path& name) {
  if (name.empty() || name == kConfigFileName) return false;
  return is_among(name.string(), kTextFiles) || is_among(name.string(), kOtherProgramsFiles) ||
         is_side_file(name) || (name.has_parent_path() && *name.begin() == kTemplateFolder) ||
         holds_terms(name);
}

std::string oversize_of(const fs::path& name, int64_t bytes) {
  return bytes <= kMaxCompanionBytes || is_side_file(name) ? "" : "over " + format_bytes(kMaxCompanionBytes);
}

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

Companions find_companions(const fs::path& folder, const LinkBounds& bounds,
                           const std::set<fs::path>& rewritten) {
  return CompanionSearch(folder, bounds, rewritten).run();
}

}  // namespace ingot
