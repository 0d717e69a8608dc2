// The GGUF models of a commit, on the hub and in the cache.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/gguf/names.hpp"
#include "hub/model_id.hpp"
#include "ingot/progress.hpp"

namespace ingot {

/// What to download for a GGUF model.
struct GgufFiles {
  std::vector<std::string> parts;
  std::string tower;  // empty if it has none
};

/// The files of the quantization that `id` names, among a commit's. If it names none, `monitor` is told which
/// is taken. Throws, with those that there are, if there is no such one.
GgufFiles choose_gguf_files(const std::set<std::string>& names, const ModelId& id, const Monitor& monitor);

/// The models of which a snapshot has all parts.
std::vector<gguf::NamedModel> whole_gguf_models(const std::filesystem::path& snapshot);

/// Tells `monitor` which model an id without a quantization has come to mean.
void announce_choice(const ModelId& id, const gguf::NamedModel& model, const Monitor& monitor);

}  // namespace ingot
