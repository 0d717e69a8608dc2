#include "checkpoint/gguf/tower.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "checkpoint/gguf/blocks.hpp"
#include "checkpoint/gguf/tower_kinds.hpp"

namespace ingot::gguf {
namespace {

namespace fs = std::filesystem;

struct Candidate {
  fs::path file;
  Header header;
  TowerKind kind;
};

/// Throws unless the file is a tower of one of those kinds, for a decoder of that width.
Candidate check_candidate(const fs::path& file, Header header, std::span<const TowerKind> kinds, int width) {
  const JsonField& metadata = header.metadata;
  const char* key =
      metadata["clip.vision.projector_type"] ? "clip.vision.projector_type" : "clip.projector_type";
  const auto kind = std::ranges::find(kinds, metadata[key].string(), &TowerKind::projector);
  if (kind == kinds.end()) {
    std::string wanted;
    for (const TowerKind& other : kinds)
      wanted += fmt::format("{}{}", wanted.empty() ? "" : " or ", other.projector);
    metadata.refuse(ErrorCode::unsupported, key, "this model needs " + wanted);
  }
  if (vision_size(header, "projection_dim") != width)
    metadata.refuse(ErrorCode::unsupported, "clip.vision.projection_dim",
                    fmt::format("this model needs {}", width));
  return {file, std::move(header), *kind};
}

/// A folder may hold one tower in several precisions, of which the first by name serves, or the towers of
/// several models. Of those, only the name in its metadata tells which is this model's.
Candidate choose_tower(const Files& files, const Header& model, std::span<const TowerKind> kinds, int width) {
  std::vector<Candidate> candidates;
  Error obstacle(ErrorCode::not_found,
                 "its vision tower would be in an mmproj file beside it, and there is none");
  for (const fs::path& file : files.towers) {
    try {
      candidates.push_back(check_candidate(file, files.read_header(file), kinds, width));
    } catch (const Error& error) {
      if (!is_about_the_model(error)) throw;
      obstacle = error;
    }
  }
  if (candidates.empty()) throw Error(obstacle);
  const auto name_of = [](const Candidate& candidate) {
    return candidate.header.metadata.text("general.name");
  };
  const auto own = std::ranges::find(candidates, model.metadata.text("general.name"), name_of);
  if (own != candidates.end()) return std::move(*own);
  if (std::ranges::count(candidates, name_of(candidates[0]), name_of) == std::ssize(candidates))
    return std::move(candidates[0]);
  fail(ErrorCode::invalid_argument,
       "the mmproj files beside it are of several other models: keep only its own there");
}

}  // namespace

Tower open_tower(const Files& files, const Header& model, const JsonField& config) {
  const std::string family = config["model_type"].string();
  std::vector<TowerKind> kinds;
  std::ranges::copy_if(tower_kinds(), std::back_inserter(kinds),
                       [&](const TowerKind& kind) { return family.starts_with(kind.decoders); });
  // Few models of Llama's architecture see, so there a missing file is no news.
  if (files.towers.empty() && (kinds.empty() || family == "llama"))
    fail(ErrorCode::unsupported, "it has no vision tower");
  if (kinds.empty()) fail(ErrorCode::unsupported, "no vision tower is supported for {}", family);
  const auto [file, tower, kind] =
      choose_tower(files, model, kinds, config["hidden_size"].integer(1, INT32_MAX));
  TowerParts parts{model,
                   tower,
                   config.tree(),
                   {{"patch_size", vision_size(tower, "patch_size")},
                    {"image_mean", tower.metadata["clip.vision.image_mean"].numbers()},
                    {"image_std", tower.metadata["clip.vision.image_std"].numbers()}}};
  for (const auto& [name, tensor] : tower.tensors) {
    const bool hears = name.starts_with("a.") || name.starts_with("mm.a.");
    if (!hears) parts.entries[std::string(kTowerRoot) + name] = {tensor.shape, weight_of(name, tensor)};
  }
  kind.add(parts);
  return {JsonField::parse(dump(parts.config), files.model.string()),
          JsonField::parse(dump(parts.processor), file.string()), std::move(parts.entries)};
}

}  // namespace ingot::gguf
