#include "checkpoint/writer.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "base/system.hpp"

namespace ingot {
namespace {

using Json = nlohmann::json;

constexpr int64_t kBlockValues = 1 << 20;

/// One file. A weight's data, scales and offsets lie in it one after another.
struct Shard {
  struct Entry {
    const Weight* weight;
    int64_t offset;  // from the end of the header
  };

  std::vector<Entry> entries;
  Json tensors = Json::object();
  int64_t bytes = 0;  // without the header
};

/// Consecutive rows of a weight: the unit of work.
struct Block {
  Shard::Entry entry;
  int first;
  int count;
};

void append(Shard& shard, const NamedWeight& named) {
  const Weight& weight = *named.weight;
  const auto add = [&](const std::string& name, const char* dtype, const Shape& shape, int64_t row_bytes) {
    const int64_t end = shard.bytes + weight.rows() * row_bytes;
    Json& tensor = shard.tensors[name];
    tensor["dtype"] = dtype;
    tensor["shape"] = shape;
    tensor["data_offsets"] = Shape{shard.bytes, end};
    shard.bytes = end;
  };
  shard.entries.push_back({&weight, shard.bytes});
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

std::vector<Shard> lay_out(const WeightSet& weights, int64_t shard_bytes) {
  std::vector<Shard> shards(1);
  for (const NamedWeight& named : weights) {
    const int64_t used = shards.back().bytes;
    if (used > 0 && used + named.weight->rows() * named.weight->stored_row_bytes() > shard_bytes)
      shards.emplace_back();
    append(shards.back(), named);
  }
  return shards;
}

/// The length and the JSON, padded so that the tensors are aligned.
std::string header_of(const Shard& shard) {
  Json header = shard.tensors;
  header["__metadata__"]["format"] = "mlx";
  std::string text = header.dump();
  text.resize(round_up(text.size(), 8), ' ');
  std::string length;
  for (int i = 0; i < 8; ++i) length += static_cast<char>(uint64_t{text.size()} >> (8 * i));
  return length + text;
}

std::vector<Block> blocks_of(const Shard& shard) {
  std::vector<Block> blocks;
  for (const Shard::Entry& entry : shard.entries) {
    const int rows = entry.weight->rows();
    const auto step = static_cast<int>(ceil_div(kBlockValues, entry.weight->columns()));
    for (int first = 0; first < rows; first += step)
      blocks.push_back({entry, first, std::min(step, rows - first)});
  }
  return blocks;
}

void write_block(const File& file, int64_t start, const Block& block) {
  const Weight& weight = *block.entry.weight;
  WeightRows rows;
  weight.read(block.first, block.count, rows);
  int64_t offset = start + block.entry.offset;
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
        done += blocks[i].count * blocks[i].entry.weight->stored_row_bytes();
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

}  // namespace

void write_weights(const StagedFolder& folder, const WeightSet& weights, const Monitor& monitor,
                   int64_t shard_bytes) {
  const std::vector<Shard> shards = lay_out(weights, shard_bytes);
  Progress progress{.stage = Progress::Stage::quantize};
  for (const Shard& shard : shards) progress.total += shard.bytes;
  report(monitor, progress);
  Json index;
  index["metadata"]["total_size"] = progress.total;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string name = shards.size() == 1
                                 ? kSingleFileName
                                 : fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    write_shard(File(folder.path() / name, File::Mode::create), shards[i], monitor, progress);
    progress.done += shards[i].bytes;
    report(monitor, progress);
    for (const auto& tensor : shards[i].tensors.items()) index["weight_map"][tensor.key()] = name;
  }
  folder.write(kIndexFileName, index.dump(2) + "\n");
}

}  // namespace ingot
