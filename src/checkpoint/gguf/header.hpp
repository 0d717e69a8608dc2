// The start of a GGUF file: its metadata, and where its tensors lie.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/json_field.hpp"
#include "checkpoint/tensor.hpp"

namespace ingot::gguf {

constexpr int64_t kMaxHeaderBytes = int64_t{256} << 20;
constexpr int64_t kMaxKeys = 4096;
constexpr int64_t kMaxTensors = 1 << 16;
constexpr int64_t kMaxListItems = 1 << 22;

/// The tokenizer's lists, which are nearly all of a header.
struct TokenTables {
  std::vector<std::string> tokens;
  std::vector<std::string> merges;
  std::vector<double> types;
  std::vector<double> scores;
};

struct Header {
  JsonField metadata;  // by whole keys, such as "general.architecture"
  TokenTables tables;
  /// Each `dtype` is GGUF's name, such as "Q4_K", and each shape has the columns last. A tensor of a type
  /// that ingot cannot read has no bytes.
  Tensors tensors;
};

/// By its first bytes. False for anything but a file that can be read.
bool is_gguf(const std::filesystem::path& file);

Header read_header(std::shared_ptr<const ByteSource> file);
Header read_header(const std::filesystem::path& file);

}  // namespace ingot::gguf
