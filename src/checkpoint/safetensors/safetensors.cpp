#include "checkpoint/safetensors/safetensors.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <set>
#include <string_view>

#include "base/fail.hpp"
#include "base/files.hpp"
#include "base/folder.hpp"
#include "base/json.hpp"
#include "checkpoint/json_object.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "tensors are used in the byte order of the files");

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit, and ours for an index
constexpr int64_t kMaxTensorBytes = int64_t{1} << 60;
constexpr size_t kMaxTensors = 1 << 19;
constexpr size_t kMaxShards = 4096;
constexpr size_t kMaxShardNameBytes = 255;
constexpr int kMaxShardDepth = 8;  // of folders

/// Zero for a type that the format does not have.
int element_bytes(std::string_view dtype) {
  static constexpr std::array<std::pair<std::string_view, int>, 17> kSizes = {{{"BOOL", 1},
                                                                               {"U8", 1},
                                                                               {"I8", 1},
                                                                               {"F8_E4M3", 1},
                                                                               {"F8_E5M2", 1},
                                                                               {"F8_E8M0", 1},
                                                                               {"U16", 2},
                                                                               {"I16", 2},
                                                                               {"F16", 2},
                                                                               {"BF16", 2},
                                                                               {"U32", 4},
                                                                               {"I32", 4},
                                                                               {"F32", 4},
                                                                               {"U64", 8},
                                                                               {"I64", 8},
                                                                               {"F64", 8},
                                                                               {"C64", 8}}};
  for (const auto& [name, bytes] : kSizes) {
    if (name == dtype) return bytes;
  }
  return 0;
}

std::string read_header(const File& file) {
  const std::string name = file.path().string();
  const int64_t size = file.size();
  std::array<char, kLengthBytes> start{};
  if (size < kLengthBytes)
    fail(ErrorCode::bad_checkpoint, "{} is truncated: it has only {} bytes", name, size);
  file.read(0, std::as_writable_bytes(std::span(start)));
  if (std::string_view(start.data(), start.size()) == "version ") {
    fail(ErrorCode::bad_checkpoint, "{} is a Git LFS pointer, not the weights: run `git lfs pull`", name);
  }
  const auto length = std::bit_cast<uint64_t>(start);
  if (length > kMaxHeaderBytes) {
    fail(ErrorCode::bad_checkpoint,
         "{} is not a safetensors file: its header claims {} bytes, and the limit is {}", name, length,
         kMaxHeaderBytes);
  }
  if (static_cast<int64_t>(length) > size - kLengthBytes) {
    fail(ErrorCode::bad_checkpoint, "{} is truncated: it has {} bytes, and its header alone needs {}", name,
         size, kLengthBytes + length);
  }
  std::string header(length, '\0');
  file.read(kLengthBytes, std::as_writable_bytes(std::span(header)));
  return header;
}

/// The offset of the result counts from the end of the header.
Tensor parse_entry(const JsonObject& entry) {
  Tensor tensor{.dtype = entry.require("dtype", entry.text("dtype")),
                .shape = entry.require("shape", entry.integers("shape"))};
  tensor.bytes = element_bytes(tensor.dtype);
  if (tensor.bytes == 0) entry.refuse(ErrorCode::unsupported, "dtype", "that type is unknown");
  for (const int64_t extent : tensor.shape) {
    if (extent < 0 || (extent > 0 && tensor.bytes > kMaxTensorBytes / extent)) {
      entry.refuse(ErrorCode::bad_checkpoint, "shape", "no tensor can have that size");
    }
    tensor.bytes *= extent;
  }
  const std::vector<int64_t> range = entry.require("data_offsets", entry.integers("data_offsets"));
  if (range.size() != 2 || range[0] < 0 || range[1] < range[0] || range[1] > kMaxTensorBytes) {
    entry.refuse(ErrorCode::bad_checkpoint, "data_offsets", "it must be a start and an end within the file");
  }
  if (range[1] - range[0] != tensor.bytes) {
    entry.refuse(ErrorCode::bad_checkpoint, "data_offsets",
                 fmt::format("{} {} takes {} bytes", tensor.dtype, describe(tensor.shape), tensor.bytes));
  }
  tensor.offset = range[0];
  return tensor;
}

/// The tensors must cover the file from `start` to its end, each byte once.
void check_layout(const Tensors& tensors, const File& file, int64_t start) {
  using Entry = const Tensors::value_type*;
  std::vector<Entry> order;
  for (const auto& entry : tensors) order.push_back(&entry);
  std::sort(order.begin(), order.end(), [](Entry a, Entry b) {
    return std::pair(a->second.offset, a->second.bytes) < std::pair(b->second.offset, b->second.bytes);
  });
  const std::string name = file.path().string();
  int64_t end = start;
  for (const Entry entry : order) {
    if (entry->second.offset != end) {
      fail(ErrorCode::bad_checkpoint, "{}: tensor {} {}: it starts at byte {}, not {}", name,
           printable(entry->first), entry->second.offset < end ? "overlaps another" : "follows a gap",
           entry->second.offset, end);
    }
    end += entry->second.bytes;
  }
  if (const int64_t size = file.size(); size != end) {
    fail(ErrorCode::bad_checkpoint, "{} is {}: it has {} bytes, and its header describes {}", name,
         size < end ? "truncated" : "too long", size, end);
  }
}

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
fs::path locate_shard(const fs::path& folder, const JsonObject& map, const std::string& tensor,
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

}  // namespace

std::string describe(const Shape& shape) {
  std::string text;
  for (const int64_t extent : shape) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return "[" + printable(text) + "]";
}

int64_t count_values(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

int count_rows(const Shape& shape) {
  return static_cast<int>(count_values(with_columns(shape, 1)));
}

Shape with_columns(Shape shape, int64_t columns) {
  shape.back() = columns;
  return shape;
}

const char* dtype_of(FloatType type) {
  if (type == FloatType::f32) return "F32";
  return type == FloatType::f16 ? "F16" : "BF16";
}

std::optional<FloatType> float_type_of(const Tensor& tensor) {
  for (const FloatType type : {FloatType::f32, FloatType::f16, FloatType::bf16}) {
    if (tensor.dtype == dtype_of(type)) return type;
  }
  return std::nullopt;
}

Tensors read_safetensors(const fs::path& path) {
  const auto file = std::make_shared<const File>(path, File::Mode::read);
  const std::string text = read_header(*file);
  const int64_t start = kLengthBytes + std::ssize(text);
  const JsonObject header = JsonObject::parse(text, path.string());
  const SortedJson metadata = header.json().value("__metadata__", SortedJson());
  const bool from_mlx = metadata.contains("format") && metadata["format"] == "mlx";
  Tensors tensors;
  for (const std::string& name : header.keys()) {
    if (name == "__metadata__") continue;
    Tensor& tensor = tensors[name] = parse_entry(header.require(name, header.object(name)));
    tensor.file = file;
    tensor.offset += start;
    tensor.from_mlx = from_mlx;
  }
  check_layout(tensors, *file, start);
  return tensors;
}

std::map<std::string, fs::path> read_shard_index(const fs::path& folder) {
  std::map<std::string, fs::path> shards;
  const fs::path file = folder / kIndexFileName;
  if (std::error_code unreadable; !fs::exists(file, unreadable)) return shards;
  const JsonObject index = JsonObject::parse(read_checkpoint_file(file, kMaxHeaderBytes), file.string());
  const JsonObject map = index.require("weight_map", index.object("weight_map"));
  const std::vector<std::string> tensors = map.keys();
  check_count(file, tensors.size(), kMaxTensors, "tensors");
  std::map<std::string, fs::path> paths;  // by the index's name for each
  for (const std::string& tensor : tensors) {
    const std::string shard = map.require(tensor, map.text(tensor));
    fs::path& path = paths[shard];
    if (path.empty()) path = locate_shard(folder, map, tensor, shard);
    check_count(file, paths.size(), kMaxShards, "shards");
    shards[tensor] = path;
  }
  return shards;
}

bool is_whole_series(const std::set<std::string>& shards) {
  const std::string end = fmt::format("-of-{:05}.safetensors", shards.size());
  return !shards.empty() && std::all_of(shards.begin(), shards.end(),
                                        [&](const std::string& name) { return name.ends_with(end); });
}

std::set<fs::path> possible_weight_files(const fs::path& folder) {
  std::set<fs::path> files{folder / kSingleFileName};
  if (std::error_code unreadable; !fs::is_directory(folder, unreadable)) return files;
  for (const auto& [tensor, shard] : read_shard_index(folder)) files.insert(shard);
  std::error_code unlisted;  // Whoever needs the list will say so.
  for (const std::string& name : find_shards(folder, unlisted)) files.insert(folder / name);
  return files;
}

Tensors read_safetensors_folder(const fs::path& folder) {
  std::map<std::string, fs::path> index = read_shard_index(folder);
  std::set<fs::path> files;
  for (const auto& [tensor, shard] : index) files.insert(shard);
  // As in transformers, the single file wins over shards that an earlier save left behind.
  const fs::path single = folder / kSingleFileName;
  std::error_code unreadable;
  if (!files.contains(single) && fs::exists(single, unreadable)) return read_safetensors(single);
  const auto exists = [&](const fs::path& file) { return fs::exists(fs::symlink_status(file, unreadable)); };
  if (std::none_of(files.begin(), files.end(), exists)) {
    // Many MLX conversions carry the index of the checkpoint that they were made from.
    std::error_code error;
    const std::set<std::string> found = find_shards(folder, error);
    if (error) fail(ErrorCode::io, "cannot list {}: {}", folder.string(), error.message());
    if (index.empty() || is_whole_series(found)) {
      index.clear();
      files.clear();
      for (const std::string& name : found) files.insert(folder / name);
    }
  }
  if (files.empty()) {
    fail(ErrorCode::not_found, "{} has no {} or {}; other weight formats are not supported", folder.string(),
         kSingleFileName, kIndexFileName);
  }
  check_count(folder, files.size(), kMaxShards, "shards");

  Tensors tensors;
  for (const fs::path& file : files) {
    Tensors shard = read_safetensors(file);
    tensors.merge(shard);
    check_count(folder, tensors.size(), kMaxTensors, "tensors");
    if (shard.empty()) continue;
    const std::string& name = shard.begin()->first;
    fail(ErrorCode::bad_checkpoint, "tensor {} is in both {} and {}", printable(name),
         tensors[name].file->path().string(), file.string());
  }
  for (const auto& [name, shard] : index) {
    const auto found = tensors.find(name);
    if (found == tensors.end() || found->second.file->path() != shard) {
      fail(ErrorCode::bad_checkpoint, "{}: tensor {} is missing, though {} lists it there", shard.string(),
           printable(name), kIndexFileName);
    }
  }
  return tensors;
}

}  // namespace ingot
