// Writes a new checkpoint folder, with its weights in safetensors shards as MLX packs them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/file.hpp"
#include "checkpoint/tensor.hpp"
#include "checkpoint/weight.hpp"
#include "ingot/progress.hpp"

namespace ingot {

/// A hidden folder beside `target` that becomes `target` on `commit`, and is otherwise removed. If the
/// process is killed, the next one that stages the same target clears what it left.
class StagedFolder {
 public:
  /// `target` must be absent or an empty folder.
  explicit StagedFolder(const std::filesystem::path& target);
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;
  ~StagedFolder();

  const std::filesystem::path& path() const { return path_; }
  void write(const std::filesystem::path& name, std::string_view contents) const;
  /// Copies a file byte for byte.
  void copy(const std::filesystem::path& name, const File& source, const CancelToken& cancel) const;
  void commit();

 private:
  File create(const std::filesystem::path& name) const;

  std::filesystem::path target_;
  std::filesystem::path path_;
  std::optional<File> lock_;  // empty once committed
};

constexpr int64_t kShardBytes = int64_t{5} << 30;

/// A weight as a checkpoint names and shapes it.
struct NamedWeight {
  std::string name;  // ends in ".weight" if it is quantized
  Shape shape;       // of its values, whose rows are the last extent if it is quantized
  WeightPtr weight;
};

using WeightSet = std::vector<NamedWeight>;

/// Tensors of any type, to be copied byte for byte under these names.
struct CopiedTensors {
  Tensors in_shards;
  std::map<std::string, Tensors> in_side_files;  // by the name of a file that the index does not list
};

/// Writes the safetensors shards and their index, a few rows at a time on every core.
void write_weights(const StagedFolder& folder, const WeightSet& weights, const Monitor& monitor,
                   int64_t shard_bytes = kShardBytes, const CopiedTensors& copies = {});

}  // namespace ingot
