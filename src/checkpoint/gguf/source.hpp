#pragma once

#include <memory>

#include "checkpoint/gguf/layout.hpp"
#include "checkpoint/weight_source.hpp"

namespace ingot::gguf {

/// Hands out `entries` under the names that the families bind. `tensors` are those that they were made from.
std::unique_ptr<WeightSource> make_source(std::string origin, Entries entries, const Tensors& tensors);

}  // namespace ingot::gguf
