#include "hub/gguf_files.hpp"

#include <algorithm>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "hub/cache.hpp"

namespace ingot {
namespace {

std::string labels_of(const std::vector<gguf::NamedModel>& models) {
  constexpr size_t kMostLabels = 40;
  std::string labels;
  for (size_t i = 0; i < std::min(models.size(), kMostLabels); ++i)
    labels += (i > 0 ? ", " : "") + models[i].label;
  return models.size() > kMostLabels ? labels + " and more" : labels;
}

/// A tower comes in several precisions, of which 16 bits serve.
std::string choose_tower_file(const std::vector<std::string>& towers) {
  const auto has_16_bits = [](const std::string& name) {
    return lower_case(name).find("f16") != std::string::npos;
  };
  const auto found = std::ranges::find_if(towers, has_16_bits);
  return found != towers.end() ? *found : (towers.empty() ? "" : towers[0]);
}

}  // namespace

GgufFiles choose_gguf_files(const std::set<std::string>& names, const ModelId& id, const Monitor& monitor) {
  const std::vector<gguf::NamedModel> models = gguf::models_among(names);
  if (models.empty()) fail(ErrorCode::not_found, "it has no GGUF files; leave out :{}", id.quantization);
  const gguf::NamedModel* model = gguf::choose_model(models, id.quantization);
  if (model == nullptr)
    fail(ErrorCode::not_found, "it has no {}, but it has {}", id.quantization, labels_of(models));
  for (const std::string& part : model->parts) {
    if (!names.contains(part)) fail(ErrorCode::bad_checkpoint, "it lacks the part {}", part);
  }
  if (id.quantization.empty() && models.size() > 1) announce_choice(id, *model, monitor);
  return {model->parts, choose_tower_file(gguf::towers_among(names, model->parts[0]))};
}

std::vector<gguf::NamedModel> whole_gguf_models(const std::filesystem::path& snapshot) {
  const std::set<std::string> names = names_under(snapshot);
  std::vector<gguf::NamedModel> models = gguf::models_among(names);
  std::erase_if(models, [&](const gguf::NamedModel& model) {
    return !std::ranges::all_of(model.parts, [&](const std::string& part) { return names.contains(part); });
  });
  return models;
}

void announce_choice(const ModelId& id, const gguf::NamedModel& model, const Monitor& monitor) {
  notify(monitor, "taking {}; for another quantization, put its name after the colon",
         ModelId{id.repo, id.revision, model.label}.to_string());
}

}  // namespace ingot
