// The vision tower, which llama.cpp keeps in an "mmproj" file beside the model.
#pragma once

#include <functional>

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

/// Where a model and its towers are read from.
struct Files {
  std::filesystem::path model;  // or its first part
  std::vector<std::filesystem::path> towers;
  std::function<Header(const std::filesystem::path&)> read_header;
};

/// Throws, with the reason, unless one of the towers suits the model. `config` is from `config_of`.
Tower open_tower(const Files& files, const Header& model, const JsonField& config);

}  // namespace ingot::gguf
