// A checkpoint's weights. The input is a shard index, which also serves as config.json, and then up to two
// shards, with a line of "====" between any two. A shard is its header, a line break and its data; or, after
// a "!", the bytes of the whole file.
#include "checkpoint/safetensors/safetensors.hpp"

#include <algorithm>
#include <cstring>

#include "base/files.hpp"
#include "checkpoint/checkpoint.hpp"
#include "checkpoint/folder/files.hpp"
#include "checkpoint/weight_source.hpp"
#include "fuzz/target.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

namespace fs = std::filesystem;

std::string_view take_until(std::string_view& text, std::string_view mark) {
  const std::string_view piece = text.substr(0, text.find(mark));
  text.remove_prefix(std::min(text.size(), piece.size() + mark.size()));
  return piece;
}

std::string shard_of(std::string_view piece) {
  if (piece.starts_with('!')) return std::string(piece.substr(1));
  const std::string_view header = take_until(piece, "\n");
  std::string file;
  for (int i = 0; i < 8; ++i) file += static_cast<char>(uint64_t{header.size()} >> (8 * i));
  return file.append(header).append(piece);
}

bool is_inside(const fs::path& file, const fs::path& folder) {
  return file.lexically_normal().string().starts_with((folder / "").string());
}

void check_layout(const Tensors& tensors, const fs::path& folder) {
  std::map<fs::path, std::vector<bool>> taken;
  for (const auto& [name, tensor] : tensors) {
    require(is_inside(tensor.file->path(), folder), "a shard lies inside the folder");
    const std::string file = read_file(tensor.file->path(), SIZE_MAX);
    require(tensor.offset >= 8 && tensor.bytes >= 0 && tensor.offset + tensor.bytes <= std::ssize(file),
            "a tensor lies inside its file");
    std::string bytes(tensor.bytes, '\0');
    tensor.file->read(tensor.offset, std::as_writable_bytes(std::span(bytes)));
    require(bytes == file.substr(tensor.offset, tensor.bytes), "a tensor has its file's bytes");
    std::vector<bool>& used = taken.try_emplace(tensor.file->path(), file.size()).first->second;
    for (int64_t at = tensor.offset; at < tensor.offset + tensor.bytes; ++at) {
      require(!used[at], "no byte is in two tensors");
      used[at] = true;
    }
  }
}

void read_rows(const Weight& weight) {
  const std::vector<float> all = read_floats(weight);
  std::vector<float> row(weight.columns());
  for (int i = 0; i < weight.rows(); ++i) {
    read_floats(weight, i, 1, row.data());
    require(std::memcmp(row.data(), &all[i * row.size()], sizeof(float) * row.size()) == 0,
            "a row is the same alone");
  }
}

/// Asks for each tensor in every shape that some format would store as it is stored.
void read_weights(WeightSource& source, const Tensors& tensors) {
  for (const auto& entry : tensors) {
    const std::string& name = entry.first;
    Shape shape = entry.second.shape;
    if (entry.second.bytes == 0) continue;  // No config gives an empty shape.
    accepts([&] { read_rows(*source.vector(name, shape, 0)); });
    if (shape.empty()) continue;
    accepts([&] { source.has_own_values(module_of(name), module_of(tensors.begin()->first)); });
    if (name.ends_with("_blocks") && shape.size() > 1) shape.pop_back();
    for (const int bits : {1, 2, 3, 4, 5, 6, 8, 32}) {
      accepts([&] { read_rows(*source.matrix(name, with_columns(shape, shape.back() * 32 / bits), 0)); });
    }
  }
}

void open_weights(std::string_view input) {
  static const TempFolder parent;
  static const fs::path decoy = parent.write("outside", shard_of("{}"));
  const fs::path folder = parent.path() / "model";
  fs::remove_all(folder);
  constexpr std::string_view kMark = "\n====\n";
  const std::string_view index = take_until(input, kMark);
  const std::string_view first = take_until(input, kMark);
  parent.write("model/config.json", index);
  if (index.find("weight_map") != std::string_view::npos) parent.write(folder / kIndexFileName, index);
  parent.write(folder / (input.empty() ? kSingleFileName : "model-00001-of-00002.safetensors"),
               shard_of(first));
  if (!input.empty()) parent.write(folder / "model-00002-of-00002.safetensors", shard_of(input));

  accepts([&] {
    for (const auto& [tensor, shard] : read_shard_index(folder))
      require(is_inside(shard, folder), "an index names nothing outside the folder");
  });
  Tensors tensors;
  if (!accepts([&] { tensors = read_safetensors_folder(folder); })) return;
  require(has_weights(folder), "the cache counts weights that load as whole");
  check_layout(tensors, folder);
  accepts([&] { read_weights(*open_checkpoint(folder)->weights(), tensors); });
}

}  // namespace
}  // namespace ingot

FUZZ_TARGET(ingot::open_weights)
