#include "checkpoint/formats/quantizer.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "checkpoint/formats/fit.hpp"
#include "checkpoint/random_weight.hpp"

namespace ingot {
namespace {

/// How much an error in each column matters. Inputs that a norm amplifies count for more, and they tend to be
/// large before it too: on SmolLM2 the fourth power of the gain loses less than the square does. The floor
/// keeps a few columns from deciding everything.
std::vector<float> importance_of(const WeightPtr& input_gain, int columns) {
  constexpr float kFloor = 0.05F;  // of the mean
  std::vector<float> importance = input_gain ? read_floats(*input_gain) : std::vector<float>(columns, 1);
  float largest = 0;
  for (const float gain : importance) largest = std::max(largest, std::abs(gain));
  float sum = 0;
  for (float& value : importance) {
    const float square = value / largest * (value / largest);
    value = square * square;
    sum += value;
  }
  const float floor = kFloor * sum / static_cast<float>(columns);
  for (float& value : importance) value = floor > 0 ? (value + floor) / (1 + floor) : 1;  // 1 for NaN
  return importance;
}

class QuantizedWeight final : public Weight {
 public:
  QuantizedWeight(WeightPtr source, WeightFormat format, WeightPtr input_gain)
      : Weight(source->name(), source->rows(), source->columns(), format),
        source_(std::move(source)),
        input_gain_(std::move(input_gain)) {}

  void read(int first, int count, WeightRows& out) const override {
    constexpr int kBlockValues = 1 << 15;  // The floats stay in the cache, however many rows are asked for.
    const int block_rows = std::max(1, kBlockValues / columns());
    out.data.resize(count * row_bytes());
    out.scales.resize(count * scale_bytes());
    out.offsets.resize(format().affine() ? count * scale_bytes() : 0);
    const std::vector<float> importance =
        format().affine() ? importance_of(input_gain_, columns()) : std::vector<float>();
    std::vector<float> values;
    for (int row = 0; row < count; row += block_rows) {
      const int taken = std::min(block_rows, count - row);
      values.resize(int64_t{taken} * columns());
      read_floats(*source_, first + row, taken, values.data());
      std::byte* codes = &out.data[row * row_bytes()];
      std::byte* scales = &out.scales[row * scale_bytes()];
      const bool finite = format().affine() ? fit_affine(values, importance, format(),
                                                         {codes, scales, &out.offsets[row * scale_bytes()]})
                                            : fit_fp8(values, columns(), codes, scales);
      if (!finite) {
        fail(ErrorCode::bad_checkpoint, "cannot quantize {}: it holds NaN, infinite or huge values", name());
      }
    }
  }

 private:
  WeightPtr source_;
  WeightPtr input_gain_;
};

WeightFormat format_after(QuantizeTo target, const std::string& name, int columns,
                          const WeightFormat& format) {
  if (target.bits == 0) return format;
  const WeightFormat wanted = target.fp8 ? kFp8 : WeightFormat{format.type, target.bits, target.group};
  if (format.quantized() && format != wanted) {
    fail(ErrorCode::invalid_argument,
         "cannot quantize to {}: {} is already quantized ({}); use it as it is, or start from float weights",
         describe(wanted), name, describe(format));
  }
  return columns % wanted.group == 0 ? wanted : format;
}

}  // namespace

WeightPtr quantized(WeightPtr source, QuantizeTo target, WeightPtr input_gain) {
  const WeightFormat format = format_after(target, source->name(), source->columns(), source->format());
  if (format == source->format()) return source;
  if (const std::optional<float> spread = source->placeholder_spread()) {
    return random_weight(source->name(), source->rows(), source->columns(), format,
                         {.spread = *spread, .placeholder = true});
  }
  return std::make_shared<QuantizedWeight>(std::move(source), format, std::move(input_gain));
}

}  // namespace ingot
