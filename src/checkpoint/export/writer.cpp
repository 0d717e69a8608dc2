#include "checkpoint/export/writer.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <map>

#include "base/fail.hpp"
#include "base/folder.hpp"
#include "base/json.hpp"
#include "base/system.hpp"
#include "checkpoint/folder/files.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;
constexpr int64_t kBlockValues = 1 << 20;
constexpr int64_t kCopiedBlockBytes = 4 << 20;

/// One file. A weight's data, scales and offsets lie in it one after another.
struct Shard {
  struct Entry {
    const Weight* weight;  // or else
    const Tensor* copy;
    int64_t offset;  // from the end of the header
  };

  std::string name;
  bool as_mlx = true;
  std::vector<Entry> entries;
  std::map<std::string, Json> tensors;
  int64_t bytes = 0;  // without the header

  void add(const std::string& tensor_name, const std::string& dtype, const Shape& shape,
           int64_t tensor_bytes) {
    tensors[tensor_name] = {
        {"data_offsets", Shape{bytes, bytes + tensor_bytes}}, {"dtype", dtype}, {"shape", shape}};
    bytes += tensor_bytes;
  }
};

/// Consecutive rows of a weight, or bytes of a copy: the unit of work.
struct Block {
  Shard::Entry entry;
  int64_t first;
  int64_t count;

  int64_t bytes() const { return entry.weight != nullptr ? count * entry.weight->stored_row_bytes() : count; }
};

void append(Shard& shard, const std::string& name, const Tensor& copy) {
  shard.entries.push_back({.copy = &copy, .offset = shard.bytes});
  shard.add(name, copy.dtype, copy.shape, copy.bytes);
}

void append(Shard& shard, const NamedWeight& named) {
  const Weight& weight = *named.weight;
  const auto add = [&](const std::string& name, const char* dtype, const Shape& shape, int64_t row_bytes) {
    shard.add(name, dtype, shape, weight.rows() * row_bytes);
  };
  shard.entries.push_back({.weight = &weight, .offset = shard.bytes});
  const char* dtype = dtype_of(weight.format().type);
  if (!weight.format().quantized()) {
    add(named.name, dtype, named.shape, weight.row_bytes());
    return;
  }
  const Shape groups = with_columns(named.shape, weight.groups_per_row());
  add(named.name, "U32", with_columns(named.shape, weight.row_bytes() / 4), weight.row_bytes());
  add(module_of(named.name) + ".scales", weight.format().affine() ? dtype : "U8", groups,
      weight.scale_bytes());
  if (weight.format().affine()) add(module_of(named.name) + ".biases", dtype, groups, weight.scale_bytes());
}

std::vector<Shard> lay_out(const WeightSet& weights, const Tensors& copies, int64_t shard_bytes) {
  std::vector<Shard> shards(1);
  const auto with_room_for = [&](int64_t bytes) -> Shard& {
    const int64_t used = shards.back().bytes;
    return used > 0 && used + bytes > shard_bytes ? shards.emplace_back() : shards.back();
  };
  for (const NamedWeight& named : weights)
    append(with_room_for(named.weight->rows() * named.weight->stored_row_bytes()), named);
  for (const auto& [name, copy] : copies) append(with_room_for(copy.bytes), name, copy);
  for (size_t i = 0; i < shards.size(); ++i) {
    shards[i].name = shards.size() == 1
                         ? kSingleFileName
                         : fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
  }
  return shards;
}

Shard side_file(const std::string& file_name, const Tensors& copies) {
  Shard file{.name = file_name};
  for (const auto& [name, copy] : copies) {
    append(file, name, copy);
    file.as_mlx = file.as_mlx && copy.from_mlx;
  }
  return file;
}

std::string index_of(const std::vector<Shard>& shards) {
  std::map<std::string, Json> places;
  int64_t bytes = 0;
  for (const Shard& shard : shards) {
    bytes += shard.bytes;
    for (const auto& [name, tensor] : shard.tensors) places[name] = shard.name;
  }
  const Json index = {{"metadata", {{"total_size", bytes}}}, {"weight_map", to_object(std::move(places))}};
  return index.dump(2) + "\n";
}

/// The length and the JSON, padded so that the tensors are aligned.
std::string header_of(const Shard& shard) {
  std::map<std::string, Json> header = shard.tensors;
  header["__metadata__"]["format"] = shard.as_mlx ? "mlx" : "pt";
  std::string text = dump(to_object(std::move(header)));
  text.resize(round_up(text.size(), 8), ' ');
  std::string length;
  for (int i = 0; i < 8; ++i) length += static_cast<char>(uint64_t{text.size()} >> (8 * i));
  return length + text;
}

std::vector<Block> blocks_of(const Shard& shard) {
  std::vector<Block> blocks;
  for (const Shard::Entry& entry : shard.entries) {
    const bool is_copy = entry.copy != nullptr;
    const int64_t end = is_copy ? entry.copy->bytes : entry.weight->rows();
    const int64_t step = is_copy ? kCopiedBlockBytes : ceil_div(kBlockValues, entry.weight->columns());
    for (int64_t first = 0; first < end; first += step)
      blocks.push_back({entry, first, std::min(step, end - first)});
  }
  return blocks;
}

void write_block(const File& file, int64_t start, const Block& block) {
  int64_t offset = start + block.entry.offset;
  if (const Tensor* copy = block.entry.copy) {
    std::vector<std::byte> bytes(block.count);
    copy->file->read(copy->offset + block.first, bytes);
    file.write(offset + block.first, bytes);
    return;
  }
  const Weight& weight = *block.entry.weight;
  WeightRows rows;
  weight.read(static_cast<int>(block.first), static_cast<int>(block.count), rows);
  for (const std::vector<std::byte>* part : {&rows.data, &rows.scales, &rows.offsets}) {
    const int64_t stride = std::ssize(*part) / block.count;
    file.write(offset + block.first * stride, *part);
    offset += weight.rows() * stride;
  }
}

/// `progress.done` is what earlier shards held. The header comes last: a file cut short has none.
void write_shard(const File& file, const Shard& shard, const Monitor& monitor, const Progress& progress) {
  const std::string header = header_of(shard);
  const std::vector<Block> blocks = blocks_of(shard);
  std::atomic<size_t> next = 0;
  std::atomic<int64_t> done = progress.done;
  const auto work = [&](bool reports) {
    try {
      for (size_t i = next++; i < blocks.size(); i = next++) {
        write_block(file, std::ssize(header), blocks[i]);
        done += blocks[i].bytes();
        if (reports) report(monitor, {progress.stage, done, progress.total});
      }
    } catch (...) {
      next = blocks.size();  // stops the other threads
      throw;
    }
  };
  std::vector<std::future<void>> helpers;  // Their destructors wait.
  try {
    const size_t threads = std::min<size_t>(usable_cores(), blocks.size());
    while (helpers.size() + 1 < threads) {
      helpers.push_back(std::async(std::launch::async, work, false));
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads do the same work.
  }
  work(true);
  for (std::future<void>& helper : helpers) helper.get();
  file.write(0, std::as_bytes(std::span(header)));
  file.sync();
}

/// No folder can be renamed to one, which is better learnt before the work than after it.
bool is_mount_point(const fs::path& folder) {
  struct stat own {};
  struct stat parent {};
  return stat(folder.c_str(), &own) == 0 && stat(folder.parent_path().c_str(), &parent) == 0 &&
         own.st_dev != parent.st_dev;
}

}  // namespace

StagedFolder::StagedFolder(const fs::path& target) {
  if (target.empty()) fail(ErrorCode::invalid_argument, "the name of the output folder is empty");
  try {
    target_ = fs::weakly_canonical(fs::absolute(target));
    if (!target_.has_filename()) target_ = target_.parent_path();
    if (fs::exists(fs::symlink_status(target_)) && !(fs::is_directory(target_) && fs::is_empty(target_))) {
      fail(ErrorCode::invalid_argument, "{} already exists and is not an empty folder", target.string());
    }
    if (is_mount_point(target_)) {
      fail(ErrorCode::invalid_argument, "{} is a mount point: name a folder inside it", target.string());
    }
    path_ = target_.parent_path() / ("." + target_.filename().string() + ".ingot-partial");
    fs::create_directories(path_);
    lock_.emplace(path_, File::Mode::folder);
    if (!lock_->try_lock()) fail(ErrorCode::io, "another process is writing {}", target.string());
    empty_folder(path_);
  } catch (const fs::filesystem_error& error) {
    fail(ErrorCode::io, "cannot create {}: {}", target.string(), error.code().message());
  }
}

StagedFolder::~StagedFolder() {
  if (!lock_) return;
  try {
    empty_folder(path_);
    fs::remove(path_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next run removes what is left
  }
}

File StagedFolder::create(const fs::path& name) const {
  std::error_code ignored;  // Creating the file fails too, with a better message.
  fs::create_directories((path_ / name).parent_path(), ignored);
  return {path_ / name, File::Mode::create};
}

void StagedFolder::write(const fs::path& name, std::string_view contents) const {
  const File file = create(name);
  file.write(0, std::as_bytes(std::span(contents)));
  file.sync();
}

void StagedFolder::copy(const fs::path& name, const File& source, const CancelToken& cancel) const {
  const File file = create(name);
  source.read_pieces(source.size(), [&](int64_t offset, std::span<const std::byte> piece) {
    if (cancel.cancelled()) fail(ErrorCode::cancelled, "cancelled");
    file.write(offset, piece);
  });
  file.sync();
}

void StagedFolder::commit() {
  lock_->sync();
  std::error_code error;
  fs::rename(path_, target_, error);
  if (error) fail(ErrorCode::io, "cannot create {}: {}", target_.string(), error.message());
  lock_.reset();
}

void write_weights(const StagedFolder& folder, const WeightSet& weights, const Monitor& monitor,
                   int64_t shard_bytes, const CopiedTensors& copies) {
  std::vector<Shard> files = lay_out(weights, copies.in_shards, shard_bytes);
  const std::string index = index_of(files);
  for (const auto& [name, tensors] : copies.in_side_files) files.push_back(side_file(name, tensors));
  Progress progress{.stage = Progress::Stage::quantize};
  for (const Shard& file : files) progress.total += file.bytes;
  report(monitor, progress);
  for (const Shard& file : files) {
    write_shard(File(folder.path() / file.name, File::Mode::create), file, monitor, progress);
    progress.done += file.bytes;
    report(monitor, progress);
  }
  folder.write(kIndexFileName, index);
}

}  // namespace ingot
