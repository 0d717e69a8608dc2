// Undoes what llama.cpp's converter does to a model's tensors.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/json_field.hpp"
#include "checkpoint/tensor.hpp"
#include "checkpoint/weight.hpp"

namespace ingot::gguf {

struct Entry {
  Shape shape;
  WeightPtr weight;  // a vector is one column
};

using Entries = std::map<std::string, Entry>;

/// The order that turns a [height, width] grid of places into a [width, height] one.
std::vector<int> turned_grid(int height, int width);

/// The converter adds 1 to the weights of Gemma 3's and Qwen4's norms.
void restore_zero_centred(Entry& norm);

/// The decoder's tensors, still under GGUF's names, but apart where the converter has merged them, and with
/// the values and the order that transformers has. `config` is from `config_of`.
Entries restore_layout(const Tensors& tensors, const JsonField& config);

}  // namespace ingot::gguf
