// A weight matrix as devices see it at load: a shape, a format, and rows that can be read on demand.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/numbers.hpp"

namespace ingot {

/// What the codes of a quantized weight mean. A value is its code's level times its group's scale.
enum class Codec : uint8_t {
  affine,   // the code, and then a float offset is added; 2, 3, 4, 5, 6 or 8 bits, groups of 32, 64 or 128
  centred,  // the code less 2^(bits - 1)
  iq4,      // one of `kIq4Levels`
  // These have a byte for a scale.
  mxfp4,  // an FP4 (E2M1) code, and 2^(byte - 127); groups of 32
  nvfp4,  // an FP4 code, and the byte read as FP8 (E4M3); groups of 16
  mxfp8,  // an FP8 code, and 2^(byte - 127); groups of 32
};

struct WeightFormat {
  FloatType type = FloatType::bf16;  // of the values, or of float scales and offsets; otherwise bf16
  int bits = 0;                      // of a code; 0 for floats
  int group = 0;                     // columns that share a scale
  Codec codec = Codec::affine;
  /// Of mxfp8: all groups of a row have the same scale, and a device may round a product's inputs to FP8 too.
  bool row_scaled = false;
  bool has_factors = false;  // of nvfp4: each row is multiplied by a factor of its own too

  constexpr bool quantized() const { return bits != 0; }
  constexpr bool affine() const { return quantized() && codec == Codec::affine; }
  constexpr bool has_byte_scales() const { return codec >= Codec::mxfp4; }
  bool operator==(const WeightFormat&) const = default;
};

constexpr WeightFormat kMxfp4{FloatType::bf16, 4, 32, Codec::mxfp4};
constexpr WeightFormat kNvfp4{FloatType::bf16, 4, 16, Codec::nvfp4};
constexpr WeightFormat kFactoredNvfp4{FloatType::bf16, 4, 16, Codec::nvfp4, false, true};
constexpr WeightFormat kMxfp8{FloatType::bf16, 8, 32, Codec::mxfp8};
constexpr WeightFormat kFp8{FloatType::bf16, 8, 32, Codec::mxfp8, true};

// GGUF's layouts, beside affine ones in groups of 32. Their rows are whole runs of 32 columns. MLX has none
// of them: see `widened`.
constexpr WeightFormat kQ2K{FloatType::f16, 2, 16};
constexpr WeightFormat kQ3K{FloatType::f16, 3, 16, Codec::centred};
constexpr WeightFormat kQ6K{FloatType::f16, 6, 16, Codec::centred};
constexpr WeightFormat kCentred4{FloatType::f16, 4, 32, Codec::centred};
constexpr WeightFormat kCentred5{FloatType::f16, 5, 32, Codec::centred};
constexpr WeightFormat kCentred8{FloatType::f16, 8, 32, Codec::centred};
constexpr WeightFormat kIq4{FloatType::f16, 4, 32, Codec::iq4};
inline constexpr std::array kGgufFormats = {kQ2K, kQ3K, kQ6K, kCentred4, kCentred5, kCentred8, kIq4};

constexpr std::array<int8_t, 16> kIq4Levels{-127, -104, -83, -65, -49, -35, -22, -10,
                                            1,    13,   25,  38,  53,  69,  89,  113};

/// The level of each code.
std::array<float, 256> levels_of(const WeightFormat& format);

/// The value of a scale byte, for the codecs that have them.
constexpr float scale_of(Codec codec, uint8_t byte) {
  return codec == Codec::nvfp4 ? fp8_to_float(byte) : power_of_two(byte);
}

/// A codec's name, which is MLX's `mode` if it has one.
const char* mode_of(Codec codec);
/// Such as "bf16" or "affine 4-bit, groups of 64".
std::string describe(const WeightFormat& format);

/// Consecutive rows in the checkpoint's own layout.
struct WeightRows {
  std::vector<std::byte> data;     // floats, or a little-endian bit stream a row, code i at bit i * bits
  std::vector<std::byte> scales;   // [rows, columns / group]; may be negative
  std::vector<std::byte> offsets;  // likewise if affine, where MLX calls them "biases"; else empty
  std::vector<std::byte> factors;  // an f32 for each row, if the format has them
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
  /// The size of one row's `WeightRows::scales`.
  int64_t scale_bytes() const {
    return int64_t{groups_per_row()} * (format_.has_byte_scales() ? 1 : size_of(format_.type));
  }
  int64_t factor_bytes() const { return format_.has_factors ? sizeof(float) : 0; }
  /// The size of all parts of one row.
  int64_t stored_row_bytes() const {
    return row_bytes() + (format_.affine() ? 2 : 1) * scale_bytes() + factor_bytes();
  }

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

/// A tensor's name without the last part, such as "lm_head" for "lm_head.weight".
std::string module_of(const std::string& name);

/// Widens `count` codes of a bit stream to one byte each.
void unpack_codes(const std::byte* stream, int bits, int64_t count, uint8_t* codes);

/// Writes rows [first, first + count) as floats, [count, columns].
void read_floats(const Weight& weight, int first, int count, float* out);

/// All of a weight as floats: for norms and biases, which are one row.
std::vector<float> read_floats(const Weight& weight);

}  // namespace ingot
