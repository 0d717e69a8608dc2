#include "model/kept_tensors.hpp"

#include "base/fail.hpp"
#include "checkpoint/export/companions.hpp"
#include "checkpoint/formats/stored_formats.hpp"
#include "model/binder.hpp"

namespace ingot {
namespace {

enum class Part : uint8_t { vision_tower, audio_tower, prediction_layers, head, other };

/// The part of the model that a tensor belongs to, and mlx-vlm's name for it if that is a tower.
std::pair<Part, std::string> identify(const std::string& stored) {
  for (const std::string root : kOuterRoots) {
    if (!stored.starts_with(root)) continue;
    const std::string name = stored.substr(root.size());
    const std::string first = name.substr(0, name.find('.'));
    if (first == "visual") return {Part::vision_tower, "vision_tower" + name.substr(first.size())};
    if (first == "vision_tower" || first == "embed_vision") return {Part::vision_tower, name};
    if (first == "audio_tower" || first == "embed_audio") return {Part::audio_tower, name};
    if (first == "mtp") return {Part::prediction_layers, stored};
    if (first == "lm_head") return {Part::head, stored};
  }
  return {Part::other, stored};
}

[[noreturn]] void refuse_tower(Part part, const std::string& stored, const char* reason) {
  fail(ErrorCode::unsupported, "the copy would lose the {} tower: its tensor {} {}",
       part == Part::vision_tower ? "vision" : "audio", printable(stored), reason);
}

}  // namespace

KeptTensors keep_other_tensors(const JsonObject& config, const ModelDefinition& model) {
  const StoredFormats formats(config);
  KeptTensors kept;
  for (const auto& [stored, tensor] : model.other_tensors) {
    const auto [part, tower_name] = identify(stored);
    if (part == Part::head && model.tied_head) {
      kept.copies_of_embedding.push_back(stored);
      continue;
    }
    kept.has_audio_tower = kept.has_audio_tower || part == Part::audio_tower;
    const bool in_shards =
        part == Part::vision_tower || (part == Part::audio_tower && model.family == "gemma4");
    const std::string& name = in_shards ? tower_name : stored;
    if (name.ends_with(".scales")) {
      const WeightFormat format = formats.format_of(module_of(stored), FloatType::bf16);
      if (format.quantized()) kept.formats[module_of(name)] = format;
      if (!format.quantized() && in_shards) refuse_tower(part, stored, "has no quantization in config.json");
    }
    if (!in_shards) {
      kept.copies.in_side_files[part == Part::prediction_layers ? kMtpFileName : kExtraFileName][name] =
          tensor;
    } else if (!kept.copies.in_shards.emplace(name, tensor).second) {
      refuse_tower(part, stored, "is stored under two names");
    }
  }
  for (const NamedWeight& named : model.weights) {
    if (kept.copies.in_shards.contains(named.name))
      refuse_tower(Part::vision_tower, named.name, "is stored under two names");
  }
  return kept;
}

}  // namespace ingot
