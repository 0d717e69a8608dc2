// ggml's own library, for the types that ingot does not unpack. It is opened when a file first needs it.
#pragma once

#include <cstdint>
#include <string>

#include "checkpoint/gguf/blocks.hpp"

namespace ingot::gguf {

/// Writes the values of whole blocks. Any number of threads may call it at once.
using Dequantize = void(const void* blocks, float* values, int64_t value_count);

/// `number` is the type's in a file. If no installed library serves, the error starts with `subject`.
Dequantize* find_in_ggml(const BlockType& type, int number, const std::string& subject);

}  // namespace ingot::gguf
