// What the names of GGUF files tell, in a folder or on the hub.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

namespace ingot::gguf {

constexpr int kMaxParts = 1024;

/// A name such as "model-00002-of-00003.gguf".
struct PartName {
  static std::optional<PartName> parse(const std::string& name);
  /// The name of another part.
  std::string of(int part) const;

  std::string stem;
  int number = 0;  // from 1
  int count = 0;
};

/// Whether it is named as the file of a vision tower is.
bool is_tower_name(const std::string& name);

struct NamedModel {
  /// Its quantization, such as "Q4_K_M". If the name shows none, or another model has the same, the name
  /// itself.
  std::string label;
  std::vector<std::string> parts;  // whether or not all are there
};

/// One for each whole file or first part. A name may have folders before it.
std::vector<NamedModel> models_among(const std::set<std::string>& names);

/// The model that has this label or name, in upper or lower case; null if none has. For an empty `label`, the
/// one that suits ingot best.
const NamedModel* choose_model(const std::vector<NamedModel>& models, const std::string& label);

/// The towers beside `model`. One that has a folder for its quantization also has those of the folder above.
std::vector<std::string> towers_among(const std::set<std::string>& names, const std::string& model);

}  // namespace ingot::gguf
