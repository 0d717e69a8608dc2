#include "checkpoint/widening.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/fail.hpp"
#include "checkpoint/views.hpp"

namespace ingot {
namespace {

constexpr int kGroup = 32;
constexpr WeightFormat kEightBits{FloatType::bf16, 8, kGroup};

class EightBits final : public Weight {
 public:
  explicit EightBits(WeightPtr source)
      : Weight(source->name(), source->rows(), source->columns(), kEightBits), source_(std::move(source)) {}

  void read(int first, int count, WeightRows& out) const override {
    constexpr int kBlockValues = 1 << 17;  // The floats stay in the cache, however many rows are asked for.
    const int block_rows = std::max(1, kBlockValues / columns());
    out.data.resize(count * row_bytes());
    std::vector<float> scales;
    std::vector<float> values;
    for (int row = 0; row < count; row += block_rows) {
      const int taken = std::min(block_rows, count - row);
      values.resize(int64_t{taken} * columns());
      read_floats(*source_, first + row, taken, values.data());
      for (size_t start = 0; start < values.size(); start += kGroup)
        scales.push_back(round_group(&values[start], &out.data[row * row_bytes() + start]));
    }
    out.scales.resize(count * scale_bytes());
    out.offsets.resize(count * scale_bytes());
    from_floats(format().type, scales.data(), std::ssize(scales), out.scales.data());
    for (float& scale : scales) scale *= -128;
    from_floats(format().type, scales.data(), std::ssize(scales), out.offsets.data());
  }

 private:
  /// Returns the scale. Code 128 stands for 0, so the offset is exact.
  float round_group(const float* values, std::byte* codes) const {
    // Sizes compare as their bits do, and a NaN is the largest.
    int32_t largest = 0;
    for (int i = 0; i < kGroup; ++i)
      largest = std::max(largest, std::bit_cast<int32_t>(values[i]) & INT32_MAX);
    if (!std::isfinite(std::bit_cast<float>(largest)))
      fail(ErrorCode::bad_checkpoint, "{} holds NaN or infinite values", name());
    // Rounding lowers the scale by at most 2^-8 of itself, so no code passes 127.5 steps.
    const float scale = bf16_to_float(float_to_bf16(std::max(std::bit_cast<float>(largest) / 127, 1e-30F)));
    const float inverse = 1 / scale;
    for (int i = 0; i < kGroup; ++i)
      codes[i] = static_cast<std::byte>(std::min(static_cast<int>(values[i] * inverse + 128.5F), 255));
    return scale;
  }

  WeightPtr source_;
};

/// The centre is a power of two, so an offset stays exact however its scale is rounded later.
class WithOffsets final : public Weight {
 public:
  explicit WithOffsets(WeightPtr source)
      : Weight(source->name(), source->rows(), source->columns(), widened(source->format())),
        source_(std::move(source)) {}

  void read(int first, int count, WeightRows& out) const override {
    source_->read(first, count, out);
    std::vector<float> values(int64_t{count} * groups_per_row());
    to_floats(format().type, out.scales.data(), std::ssize(values), values.data());
    for (float& value : values) value *= -static_cast<float>(1 << (format().bits - 1));
    out.offsets.resize(out.scales.size());
    from_floats(format().type, values.data(), std::ssize(values), out.offsets.data());
  }

 private:
  WeightPtr source_;
};

}  // namespace

WeightPtr in_8_bits(WeightPtr source) {
  if (source->columns() % kGroup != 0) return retyped(std::move(source), FloatType::bf16);
  return std::make_shared<EightBits>(std::move(source));
}

WeightFormat widened(const WeightFormat& format) {
  if (std::ranges::count(kGgufFormats, format) == 0) return format;
  const bool keeps_codes = format.codec == Codec::centred && format.group == kGroup;
  return keeps_codes ? WeightFormat{format.type, format.bits, kGroup} : kEightBits;
}

WeightPtr widened(WeightPtr source) {
  const WeightFormat format = widened(source->format());
  if (format == source->format()) return source;
  if (format == kEightBits) return in_8_bits(std::move(source));
  return std::make_shared<WithOffsets>(std::move(source));
}

}  // namespace ingot
