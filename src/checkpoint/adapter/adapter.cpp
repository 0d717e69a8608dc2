#include "checkpoint/adapter/adapter.hpp"

#include <climits>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "checkpoint/adapter/trainers.hpp"
#include "checkpoint/checkpoint_watch.hpp"
#include "checkpoint/folder/files.hpp"
#include "checkpoint/safetensors/safetensors.hpp"

namespace ingot {
namespace {

constexpr const char* kPeftFileName = "adapter_model.safetensors";
constexpr const char* kMlxFileName = "adapters.safetensors";

bool is_there(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::exists(path, error) || error;  // Reading it then gives the reason.
}

std::string why_no_adapter(const std::filesystem::path& path) {
  if (!is_there(path)) return "does not exist; an adapter is a folder on this machine";
  std::error_code error;
  if (!std::filesystem::is_directory(path, error))
    return "is a file; for an adapter in safetensors, give its folder";
  for (const auto& entry : std::filesystem::directory_iterator(path, error)) {
    if (std::filesystem::exists(entry.path() / kAdapterFileName, error))
      return fmt::format("has no {}, but {} has", kAdapterFileName, entry.path().string());
  }
  return fmt::format("has no {}", kAdapterFileName);
}

/// What a tensor that belongs to no update is.
const char* kind_of_stray(const std::string& name) {
  const auto has = [&](const char* part) { return name.find(part) != std::string::npos; };
  if (has("lora_magnitude_vector") || name.ends_with(".m")) return "one of DoRA's magnitudes";
  if (has("lora_embedding_")) return "an update to an embedding";
  if (name.ends_with(".bias")) return "a bias";
  return name.ends_with(".weight") && !has("lora_") ? "a whole weight" : "no part of a plain LoRA update";
}

}  // namespace

WeightPtr take_factor(TensorStore& store, const std::string& name, int axis, int rank) {
  const Shape shape = store.find(name).shape;
  if (shape.size() == 3) {
    fail(ErrorCode::unsupported, "{}: tensor {} updates routed experts, which is not supported",
         store.origin(), printable(name));
  }
  if (shape.size() != 2 || shape[axis] != rank || shape[1 - axis] < 1 || shape[1 - axis] > INT_MAX)
    store.refuse(name, fmt::format("has shape {}, but its config gives a rank of {}", describe(shape), rank));
  const WeightFormat format{store.float_type(name)};
  return stored_weight(name, shape, format, store.take(name, shape));
}

StoredAdapter read_adapter(const std::filesystem::path& folder) {
  if (!is_there(folder / kAdapterFileName))
    fail(ErrorCode::not_found, "{} {}", folder.string(), why_no_adapter(folder));
  const JsonField config = JsonField::read(folder / kAdapterFileName);
  const bool is_mlx = config.contains("lora_parameters") || config.contains("fine_tune_type");
  (is_mlx ? check_mlx_config : check_peft_config)(config);
  const std::filesystem::path file = folder / (is_mlx ? kMlxFileName : kPeftFileName);
  if (!is_there(file) && is_there(folder / "adapter_model.bin")) {
    fail(ErrorCode::unsupported, "{} has only adapter_model.bin, which is a pickle; save it as safetensors",
         folder.string());
  }
  TensorStore store(file.string(), read_safetensors(file));
  std::vector<StoredUpdate> updates = (is_mlx ? take_mlx_updates : take_peft_updates)(config, store);
  if (const std::vector<std::string> strays = store.unused(); !strays.empty()) {
    fail(ErrorCode::unsupported, "{}: tensor {} is {}, which is not supported", file.string(),
         printable(strays[0]), kind_of_stray(strays[0]));
  }
  if (updates.empty()) fail(ErrorCode::bad_checkpoint, "{} holds no tensors", file.string());
  const JsonField base = config[is_mlx ? "model" : "base_model_name_or_path"];
  return {base.is_string() ? base.string() : "", std::move(updates)};
}

void add_adapter_files(const std::filesystem::path& folder, CheckpointWatch& watch) {
  if (folder.empty()) return;
  for (const char* name : {kAdapterFileName, kPeftFileName, kMlxFileName}) watch.add(folder / name);
}

}  // namespace ingot
