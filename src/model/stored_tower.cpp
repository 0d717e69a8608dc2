#include "model/stored_tower.hpp"

#include <climits>
#include <set>

#include "base/fail.hpp"
#include "model/binder.hpp"

namespace ingot {
namespace {

/// mlx-vlm's name for a tensor of a vision tower; empty for any other.
std::string tower_name(const std::string& stored) {
  for (const std::string root : kOuterRoots) {
    if (!stored.starts_with(root)) continue;
    std::string name = stored.substr(root.size());
    if (name.starts_with("visual.")) return "vision_tower" + name.substr(name.find('.'));
    if (name.starts_with("vision_tower.") || name.starts_with("embed_vision.")) return name;
  }
  return {};
}

}  // namespace

void keep_stored_tower(const std::filesystem::path& folder, const JsonObject& config,
                       ModelDefinition& model) {
  const std::unique_ptr<WeightSource> source = open_checkpoint(folder, config);
  std::set<std::string> names;
  for (const auto& [stored, tensor] : read_safetensors_folder(folder)) {
    const std::string name = tower_name(stored);
    if (name.empty()) continue;
    if (!float_type_of(tensor) || tensor.bytes == 0 || tensor.bytes > INT_MAX || !names.insert(name).second) {
      fail(ErrorCode::unsupported,
           "the copy would lose the vision tower: its tensor {} ({} {}) cannot be copied, and it cannot be "
           "run: {}",
           printable(stored), tensor.dtype, describe(tensor.shape), model.no_images);
    }
    model.weights.push_back({name, tensor.shape, source->vector(stored, tensor.shape, 0)});
  }
}

}  // namespace ingot
