#pragma once

#include <string>

#include "ingot/model.hpp"

namespace ingot::server {

struct ServedModel {
  Model model;
  std::string name;
  bool has_tokenizer = true;  // Not with random weights.
};

}  // namespace ingot::server
