#include "checkpoint/needed_files.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/folder.hpp"
#include "checkpoint/json_object.hpp"
#include "checkpoint/safetensors/safetensors.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

/// Those of `names` that are PREFIX*SUFFIX, where the star holds no slash and no odd character.
std::set<std::string> matching(const std::set<std::string>& names, std::string_view prefix,
                               std::string_view suffix) {
  std::set<std::string> matches;
  for (const std::string& name : names) {
    if (name.starts_with(prefix) && name.ends_with(suffix) &&
        name.find('/', prefix.size()) == std::string::npos && printable(name) == name) {
      matches.insert(name);
    }
  }
  return matches;
}

}  // namespace

std::set<std::string> choose_text_files(const std::set<std::string>& names) {
  std::set<std::string> chosen = matching(names, std::string(kTemplateFolder) + "/", ".jinja");
  for (const char* name : kTextFiles) {
    if (names.contains(name)) chosen.insert(name);
  }
  return chosen;
}

std::set<std::string> choose_weights(const std::set<std::string>& names, const fs::path& folder) {
  std::set<std::string> shards;
  for (const auto& [tensor, shard] : read_shard_index(folder)) {
    shards.insert(shard.lexically_relative(folder).string());
  }
  if (names.contains(kSingleFileName) && !shards.contains(kSingleFileName)) return {kSingleFileName};
  const auto exists = [&](const std::string& name) {
    return names.contains(name) || fs::exists(folder / name);
  };
  const std::set<std::string> found = matching(names, "model", ".safetensors");
  const bool stale = std::none_of(shards.begin(), shards.end(), exists) && is_whole_series(found);
  return shards.empty() || stale ? found : shards;
}

bool has_weights(const fs::path& folder) {
  const auto is_there = [&](const std::string& name) { return fs::is_regular_file(folder / name); };
  if (!is_there("config.json")) return false;
  const std::set<std::string> names = list_folder(folder);
  try {
    const std::set<std::string> weights = choose_weights(names, folder);
    if (weights.empty() || !std::all_of(weights.begin(), weights.end(), is_there)) return false;
    // Without an index, only their names tell how many shards there are.
    return is_there(kIndexFileName) || weights.begin()->find("-of-") == std::string::npos ||
           is_whole_series(weights);
  } catch (const Error&) {
    return false;  // The index is damaged.
  }
}

}  // namespace ingot
