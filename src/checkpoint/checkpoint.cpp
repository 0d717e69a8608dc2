#include "checkpoint/checkpoint.hpp"

#include "checkpoint/folder/folder_checkpoint.hpp"
#include "checkpoint/gguf/gguf_checkpoint.hpp"
#include "checkpoint/weight_source.hpp"

namespace ingot {

std::unique_ptr<WeightSource> Checkpoint::draft_weights() const {
  return nullptr;
}

std::unique_ptr<Checkpoint> open_checkpoint(const std::filesystem::path& path, bool may_be_config) {
  if (const std::optional<std::filesystem::path> file = gguf::find_model(path)) return gguf::open_file(*file);
  return open_folder(path, may_be_config);
}

}  // namespace ingot
