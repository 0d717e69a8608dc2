#include "checkpoint/folder/files.hpp"

#include <algorithm>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "base/files.hpp"
#include "base/folder.hpp"
#include "base/json_field.hpp"
#include "checkpoint/safetensors/safetensors.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxIndexBytes = 100'000'000;  // as for the header of a shard
constexpr size_t kMaxTensors = 1 << 19;
constexpr size_t kMaxShards = 4096;
constexpr size_t kMaxShardNameBytes = 255;
constexpr int kMaxShardDepth = 8;  // of folders

void check_count(const fs::path& where, size_t count, size_t most, const char* things) {
  if (count <= most) return;
  fail(ErrorCode::bad_checkpoint, "{} has more than {} {}", where.string(), most, things);
}

/// Judged by the name alone, since the files of a hub snapshot are links to a folder beside it.
bool stays_inside(const std::string& name) {
  const fs::path path(name);
  const bool has_control = std::any_of(name.begin(), name.end(), [](uint8_t c) { return c < 0x20; });
  return path.has_filename() && path.filename() != "." && !has_control && path.is_relative() &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

/// `shard` is what `map` gives for `tensor`.
fs::path locate_shard(const fs::path& folder, const JsonField& map, const std::string& tensor,
                      const std::string& shard) {
  if (shard.size() > kMaxShardNameBytes || std::count(shard.begin(), shard.end(), '/') > kMaxShardDepth) {
    map.refuse(
        ErrorCode::bad_checkpoint, tensor,
        fmt::format("a shard's name may have {} bytes and {} folders", kMaxShardNameBytes, kMaxShardDepth));
  }
  if (!stays_inside(shard))
    map.refuse(ErrorCode::bad_checkpoint, tensor, "a shard must lie inside the folder");
  return folder / fs::path(shard).lexically_normal();
}

/// The files that hold the weights if no index names them.
std::set<std::string> find_shards(const fs::path& folder, std::error_code& error) {
  std::set<std::string> files;
  for (const std::string& name : list_folder(folder, error)) {
    if (name.starts_with("model") && name.ends_with(".safetensors")) files.insert(name);
  }
  return files;
}

/// Whether there are N names, and all end as "model-00001-of-0000N.safetensors" does.
bool is_whole_series(const std::set<std::string>& shards) {
  const std::string end = fmt::format("-of-{:05}.safetensors", shards.size());
  return !shards.empty() && std::all_of(shards.begin(), shards.end(),
                                        [&](const std::string& name) { return name.ends_with(end); });
}

/// The files to read, given those that the index names and those that are named as weights are. Many MLX
/// conversions carry the index of the checkpoint that they were made from, as mlx-lm never reads it.
template <class Exists>
std::set<std::string> settle_shards(std::set<std::string> indexed, std::set<std::string> found,
                                    const Exists& exists) {
  std::set<std::string> present = indexed;
  std::erase_if(present, [&](const std::string& name) { return !exists(name); });
  if (indexed.empty() || (present.empty() && is_whole_series(found))) return found;
  const bool is_whole = is_whole_series(present) || present == std::set<std::string>{kSingleFileName};
  return is_whole ? std::move(present) : std::move(indexed);
}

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

std::map<std::string, fs::path> read_shard_index(const fs::path& folder) {
  std::map<std::string, fs::path> shards;
  const fs::path file = folder / kIndexFileName;
  if (std::error_code unreadable; !fs::exists(file, unreadable)) return shards;
  const JsonField index = JsonField::parse(read_checkpoint_file(file, kMaxIndexBytes), file.string());
  const JsonField map = index["weight_map"].object();
  const std::vector<std::string> tensors = map.keys();
  check_count(file, tensors.size(), kMaxTensors, "tensors");
  std::map<std::string, fs::path> paths;  // by the index's name for each
  for (const std::string& tensor : tensors) {
    const std::string shard = map[tensor].string();
    fs::path& path = paths[shard];
    if (path.empty()) path = locate_shard(folder, map, tensor, shard);
    check_count(file, paths.size(), kMaxShards, "shards");
    shards[tensor] = path;
  }
  return shards;
}

std::set<std::string> indexed_shards(const fs::path& folder) {
  std::set<fs::path> files;
  for (const auto& [tensor, shard] : read_shard_index(folder)) files.insert(shard);
  std::set<std::string> names;
  for (const fs::path& file : files) names.insert(file.lexically_relative(folder).string());
  return names;
}

std::set<fs::path> possible_weight_files(const fs::path& folder) {
  std::set<fs::path> files{folder / kSingleFileName};
  if (std::error_code unreadable; !fs::is_directory(folder, unreadable)) return files;
  for (const std::string& name : indexed_shards(folder)) files.insert(folder / name);
  std::error_code unlisted;  // Whoever needs the list will say so.
  for (const std::string& name : find_shards(folder, unlisted)) files.insert(folder / name);
  return files;
}

Tensors read_safetensors_folder(const fs::path& folder) {
  const std::set<std::string> indexed = indexed_shards(folder);
  // As in transformers, the single file wins over shards that an earlier save left behind.
  std::error_code unreadable;
  if (!indexed.contains(kSingleFileName) && fs::exists(folder / kSingleFileName, unreadable))
    return read_safetensors(folder / kSingleFileName);
  const auto exists = [&](const std::string& name) {
    return fs::exists(fs::symlink_status(folder / name, unreadable));
  };
  std::set<std::string> found;
  if (std::none_of(indexed.begin(), indexed.end(), exists)) {
    std::error_code error;
    found = find_shards(folder, error);
    if (error) fail(ErrorCode::io, "cannot list {}: {}", folder.string(), error.message());
  }
  const std::set<std::string> files = settle_shards(indexed, std::move(found), exists);
  if (files.empty()) {
    if (exists(kAdapterFileName)) fail(ErrorCode::unsupported, "{} {}", folder.string(), kIsAnAdapter);
    fail(ErrorCode::not_found, "{} has no {}, {} or GGUF file; other weight formats are not supported",
         folder.string(), kSingleFileName, kIndexFileName);
  }
  return read_shards(folder.string(), files, [&](const std::string& name) {
    return std::make_shared<const File>(folder / name, File::Mode::read);
  });
}

Tensors read_shards(const std::string& origin, const std::set<std::string>& files,
                    const std::function<std::shared_ptr<const ByteSource>(const std::string&)>& open) {
  check_count(origin, files.size(), kMaxShards, "shards");
  Tensors tensors;
  for (const std::string& file : files) {
    Tensors shard = read_safetensors(open(file));
    tensors.merge(shard);
    check_count(origin, tensors.size(), kMaxTensors, "tensors");
    if (shard.empty()) continue;
    const auto& [name, again] = *shard.begin();
    fail(ErrorCode::bad_checkpoint, "tensor {} is in both {} and {}", printable(name),
         tensors[name].file->path().string(), again.file->path().string());
  }
  return tensors;
}

std::string_view weight_format_of(const fs::path& file) {
  constexpr std::pair<std::string_view, std::string_view> kFormats[] = {{".safetensors", "safetensors"},
                                                                        {".gguf", "gguf"},
                                                                        {".bin", "pytorch"},
                                                                        {".pt", "pytorch"},
                                                                        {".pth", "pytorch"},
                                                                        {".ckpt", "pytorch"},
                                                                        {".onnx", "onnx"},
                                                                        {".h5", "keras"}};
  const std::string extension = lower_case(file.extension().string());
  for (const auto& [known, format] : kFormats) {
    if (known == extension) return format;
  }
  return {};
}

std::set<std::string> choose_text_files(const std::set<std::string>& names) {
  std::set<std::string> chosen = matching(names, std::string(kTemplateFolder) + "/", ".jinja");
  for (const char* name : kTextFiles) {
    if (names.contains(name)) chosen.insert(name);
  }
  for (const char* name : kSentenceFiles) {
    if (names.contains(name)) chosen.insert(name);
  }
  if (!names.contains(kTokenizerFileName) && names.contains(kTekkenFileName)) chosen.insert(kTekkenFileName);
  return chosen;
}

std::set<std::string> choose_weights(const std::set<std::string>& names, const fs::path& folder) {
  std::set<std::string> indexed = indexed_shards(folder);
  if (names.contains(kSingleFileName) && !indexed.contains(kSingleFileName)) return {kSingleFileName};
  return settle_shards(
      std::move(indexed), matching(names, "model", ".safetensors"),
      [&](const std::string& name) { return names.contains(name) || fs::exists(folder / name); });
}

std::set<std::string> shards_passed_over(const fs::path& folder) {
  std::set<std::string> rest = indexed_shards(folder);
  for (const std::string& name : choose_weights(list_folder(folder), folder)) {
    if (rest.erase(name) == 0) return {};
  }
  return rest;
}

bool has_weights(const fs::path& folder) {
  const auto is_there = [&](const std::string& name) { return fs::is_regular_file(folder / name); };
  if (!is_there(kConfigFileName)) return false;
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
