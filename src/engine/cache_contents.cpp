// What the cache holds, and which of it ingot can run.
#include <algorithm>
#include <map>
#include <set>

#include "checkpoint/folder/files.hpp"
#include "hub/cache.hpp"
#include "hub/errors.hpp"
#include "ingot/hub.hpp"
#include "model/model.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

/// The key with the largest amount, or an empty one.
std::string commonest(const std::map<std::string, int64_t>& amounts) {
  const auto most = std::max_element(amounts.begin(), amounts.end(),
                                     [](const auto& a, const auto& b) { return a.second < b.second; });
  return most == amounts.end() ? "" : most->first;
}

/// `message` names the files of `folder` in full, which says nothing beside the model's id.
std::string without_folder(std::string message, const fs::path& folder) {
  const std::string name = folder.string();
  for (const auto& [text, substitute] : {std::pair(name + "/", ""), {name + ": ", ""}, {name, "it"}}) {
    for (size_t at = 0; (at = message.find(text, at)) != std::string::npos;)
      message.replace(at, text.size(), substitute);
  }
  return message;
}

CacheContents::Model judge_whole(const CachedModel& snapshot) {
  const bool is_gguf = weight_format_of(snapshot.folder) == "gguf";
  CacheContents::Model model{snapshot.id, snapshot.folder, snapshot.bytes, is_gguf ? "gguf" : "safetensors"};
  try {
    const std::unique_ptr<Checkpoint> checkpoint = open_checkpoint(snapshot.folder);
    const ModelDefinition definition = open_model(*checkpoint);
    if (is_gguf) return model;
    std::map<std::string, int64_t> parameters;
    for (const WeightPtr& weight : matrices_of(definition.plan)) {
      const std::string format = stored_type_of(definition, *weight).value_or(describe(weight->format()));
      parameters[format] += int64_t{weight->rows()} * weight->columns();
    }
    model.format = commonest(parameters);
    checkpoint->tokenizer();  // Parsing it too would take ten times as long as all the rest.
  } catch (const Error& error) {
    model.obstacle = without_folder(error.what(), is_gguf ? snapshot.folder.parent_path() : snapshot.folder);
  }
  return model;
}

/// Nothing if it has no weights, or some of those that ingot would read.
std::optional<CacheContents::Model> judge_foreign(const CachedModel& snapshot) {
  std::map<std::string, int64_t> bytes;
  for (const fs::path& file : files_under(snapshot.folder)) {
    const std::string format(weight_format_of(file));
    const bool is_shard = format == "safetensors" && file.parent_path() == snapshot.folder &&
                          file.filename().string().starts_with("model");
    if (is_shard || format == "gguf") return std::nullopt;
    if (!format.empty()) bytes[format] += size_on_disk(file).value_or(0);
  }
  if (bytes.empty()) return std::nullopt;
  CacheContents::Model model{snapshot.id, snapshot.folder, snapshot.bytes, commonest(bytes)};
  if (std::error_code unreadable; fs::exists(snapshot.folder / kAdapterFileName, unreadable)) {
    model.obstacle = fmt::format("it {}", kIsAnAdapter);
  } else {
    model.obstacle = fmt::format("it has no {} or {}", kSingleFileName, kIndexFileName);
  }
  return model;
}

/// The files that a model's folder holds or links to, each by its real path.
std::set<fs::path> real_files(const RepoCache& cache) {
  std::set<fs::path> files;
  for (const fs::path& file : files_under(cache.folder())) {
    std::error_code gone;
    files.insert(fs::canonical(file, gone));
  }
  return files;
}

int64_t total_size(const std::set<fs::path>& files) {
  int64_t bytes = 0;
  for (const fs::path& file : files) bytes += size_on_disk(file).value_or(0);
  return bytes;
}

}  // namespace

CacheContents scan_cache(const HubOptions& hub) {
  CacheContents contents;
  std::set<fs::path> all_files;
  for (const std::string& repo : with_file_errors("read", [&] { return cached_repos(hub.cache); })) {
    const RepoCache cache(hub.cache, repo);
    const size_t before = contents.models.size();
    std::set<fs::path> whole;
    for (const CachedModel& snapshot : cache.list()) {
      whole.insert(snapshot.folder);
      contents.models.push_back(judge_whole(snapshot));
    }
    for (const CachedModel& snapshot : cache.snapshots()) {
      if (whole.contains(snapshot.folder)) continue;
      if (auto model = judge_foreign(snapshot)) contents.models.push_back(std::move(*model));
    }
    std::set<fs::path> files = real_files(cache);
    if (contents.models.size() == before) contents.partial.push_back({repo, total_size(files)});
    all_files.merge(files);
  }
  contents.bytes = total_size(all_files);
  std::sort(contents.models.begin(), contents.models.end(),
            [](const auto& a, const auto& b) { return a.id < b.id; });
  return contents;
}

}  // namespace ingot
