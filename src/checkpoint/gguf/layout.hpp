// Undoes what llama.cpp's converter does to a model's tensors.
#pragma once

#include <map>
#include <string>

#include "base/json_field.hpp"
#include "checkpoint/tensor.hpp"
#include "checkpoint/weight.hpp"

namespace ingot::gguf {

struct Entry {
  Shape shape;
  WeightPtr weight;  // a vector is one column
};

using Entries = std::map<std::string, Entry>;

/// The decoder's tensors, still under GGUF's names, but apart where the converter has merged them, and with
/// the values and the order that transformers has. `config` is from `config_of`.
Entries restore_layout(const Tensors& tensors, const JsonField& config);

}  // namespace ingot::gguf
