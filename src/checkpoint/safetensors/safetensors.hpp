// Safetensors files: an 8-byte length, a JSON header of that length, and the tensors' bytes without gaps.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/numbers.hpp"
#include "checkpoint/file.hpp"

namespace ingot {

constexpr const char* kSingleFileName = "model.safetensors";
constexpr const char* kIndexFileName = "model.safetensors.index.json";

using Shape = std::vector<int64_t>;

struct Tensor {
  std::string dtype;  // as the format spells it, such as "BF16"
  Shape shape;
  std::shared_ptr<const File> file;
  int64_t offset = 0;  // from the start of the file
  int64_t bytes = 0;
  bool from_mlx = false;  // as its file's metadata says. Loaders tell layouts and norm conventions by that.
};

using Tensors = std::map<std::string, Tensor>;

/// Such as "[512, 128]".
std::string describe(const Shape& shape);
/// The product of the extents.
int64_t count_values(const Shape& shape);
/// The product of all extents but the last.
int count_rows(const Shape& shape);
/// `shape` with another last extent.
Shape with_columns(Shape shape, int64_t columns);
const char* dtype_of(FloatType type);
std::optional<FloatType> float_type_of(const Tensor& tensor);

/// Reads one file's header, and checks all of it against the file's size.
Tensors read_safetensors(const std::filesystem::path& path);

/// The shard of each tensor, which lies inside `folder`; empty if there is no index.
std::map<std::string, std::filesystem::path> read_shard_index(const std::filesystem::path& folder);

/// Whether there are N names, and all end as "model-00001-of-0000N.safetensors" does.
bool is_whole_series(const std::set<std::string>& shards);

/// Every file that `read_safetensors_folder` might choose, whether or not it exists.
std::set<std::filesystem::path> possible_weight_files(const std::filesystem::path& folder);

/// The tensors of a checkpoint, whether in one file or in shards. An index none of whose shards exist gives
/// way to a whole series of others.
Tensors read_safetensors_folder(const std::filesystem::path& folder);

}  // namespace ingot
