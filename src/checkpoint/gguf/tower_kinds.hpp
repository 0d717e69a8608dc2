// For each kind of vision tower: transformers' settings, and its tensors as a family binds them.
#pragma once

#include <span>

#include "base/json.hpp"
#include "checkpoint/gguf/tower.hpp"

namespace ingot::gguf {

/// What a kind of tower adds to, as it reads its file.
struct TowerParts {
  const Header& model;
  const Header& tower;
  Json config;
  Json processor;
  Entries entries;
};

struct TowerKind {
  std::string_view projector;  // its `projector_type`
  std::string_view decoders;   // how the `model_type` of those that it serves starts
  void (*add)(TowerParts& parts);
};

std::span<const TowerKind> tower_kinds();

/// `key` follows "clip.vision.".
int vision_size(const Header& tower, const char* key);

}  // namespace ingot::gguf
