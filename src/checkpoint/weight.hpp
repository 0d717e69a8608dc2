// A weight matrix as devices see it at load: a shape, a format, and rows that can be read on demand.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/numbers.hpp"

namespace ingot {

struct WeightFormat {
  FloatType type = FloatType::bf16;  // of the values, or of the scales and offsets if quantized
  int bits = 0;                      // 0 for floats; else MLX affine codes of 2, 3, 4, 5, 6 or 8 bits
  int group = 0;                     // columns that share a scale and an offset: 32, 64 or 128

  bool quantized() const { return bits != 0; }
  bool operator==(const WeightFormat&) const = default;
};

/// Such as "bf16" or "affine 4-bit, groups of 64".
std::string describe(const WeightFormat& format);

/// Consecutive rows in the checkpoint's own layout. A quantized value is `code * scale + offset`.
struct WeightRows {
  std::vector<std::byte> data;     // floats, or a little-endian bit stream a row, code i at bit i * bits
  std::vector<std::byte> scales;   // [rows, columns / group]; may be negative
  std::vector<std::byte> offsets;  // likewise; MLX calls them "biases"
};

/// A [rows, columns] matrix. It holds no copy of its values, so a device that packs a few rows at a time
/// never has two copies of a model in memory.
class Weight {
 public:
  Weight(std::string name, int rows, int columns, WeightFormat format)
      : name_(std::move(name)), rows_(rows), columns_(columns), format_(format) {}
  virtual ~Weight() = default;

  const std::string& name() const { return name_; }
  int rows() const { return rows_; }
  int columns() const { return columns_; }
  const WeightFormat& format() const { return format_; }
  /// The size of one row's `WeightRows::data`.
  int64_t row_bytes() const {
    return int64_t{columns_} * (format_.quantized() ? format_.bits : 8 * size_of(format_.type)) / 8;
  }
  int groups_per_row() const { return format_.quantized() ? columns_ / format_.group : 0; }

  /// Replaces `out` with rows [first, first + count). Any number of threads may call it at once.
  /// Throws if a file cannot be read, or its values cannot be quantized.
  virtual void read(int first, int count, WeightRows& out) const = 0;

  /// Set if the values mean nothing: a device may then make its own, of this standard deviation.
  virtual std::optional<float> placeholder_spread() const { return std::nullopt; }

 private:
  std::string name_;
  int rows_;
  int columns_;
  WeightFormat format_;
};

using WeightPtr = std::shared_ptr<const Weight>;

/// Its name without the last part, such as "lm_head" for "lm_head.weight".
std::string module_of(const Weight& weight);

/// Widens `count` codes of a bit stream to one byte each.
void unpack_codes(const std::byte* stream, int bits, int64_t count, uint8_t* codes);

/// Writes rows [first, first + count) as floats, [count, columns].
void read_floats(const Weight& weight, int first, int count, float* out);

/// All of a weight as floats: for norms and biases, which are one row.
std::vector<float> read_floats(const Weight& weight);

}  // namespace ingot
