// GGUF's types of tensor, as views in the layouts that the devices run.
#pragma once

#include <string>
#include <string_view>

#include "checkpoint/tensor.hpp"
#include "checkpoint/weight.hpp"

namespace ingot::gguf {

/// A row is a run of blocks, each with its own scales.
struct BlockType {
  std::string_view name;
  int values;  // in a block
  int bytes;
  WeightFormat format;  // that it is read as
  /// Fills `out`, which has the right sizes, from so many blocks. Null for floats, which need no change,
  /// and for the types that ggml unpacks.
  void (*convert)(const uint8_t* blocks, int64_t count, WeightRows& out) = nullptr;
};

/// Such as "Q4_K", for a type's number in a file.
std::string type_name(uint32_t number);
/// Null unless ingot reads it.
const BlockType* find_type(std::string_view name);

/// A vector of floats becomes a single column. Refuses a type that ingot cannot read, or that needs ggml
/// where there is none.
WeightPtr weight_of(const std::string& name, const Tensor& tensor);

}  // namespace ingot::gguf
