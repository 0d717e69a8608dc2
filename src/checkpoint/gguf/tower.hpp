// The vision tower, which llama.cpp keeps in an "mmproj" file beside the model.
#pragma once

#include "checkpoint/gguf/header.hpp"
#include "checkpoint/gguf/layout.hpp"

namespace ingot::gguf {

/// Put before the names of a tower's tensors, so that they count as a part of their own.
constexpr std::string_view kTowerRoot = "vision_tower.";

struct Tower {
  JsonField config;  // the whole model's
  JsonField image_processor;
  Entries entries;
};

/// The files in the model's folder that are named as towers are.
std::vector<std::filesystem::path> tower_files(const std::filesystem::path& model_file);

/// Throws, with the reason, unless one of those suits the model. `config` is from `config_of`.
Tower open_tower(const std::filesystem::path& model_file, const Header& model, const JsonField& config);

}  // namespace ingot::gguf
