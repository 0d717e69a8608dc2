#include "checkpoint/quantizer.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "checkpoint/affine_fit.hpp"

namespace ingot {
namespace {

class QuantizedWeight final : public Weight {
 public:
  QuantizedWeight(WeightPtr source, WeightFormat format)
      : Weight(source->name(), source->rows(), source->columns(), format), source_(std::move(source)) {}

  void read(int first, int count, WeightRows& out) const override {
    constexpr int kBlockValues = 1 << 15;  // The floats stay in the cache, however many rows are asked for.
    const int block_rows = std::max(1, kBlockValues / columns());
    const int64_t scale_bytes = int64_t{groups_per_row()} * size_of(format().type);
    out.data.resize(count * row_bytes());
    out.scales.resize(count * scale_bytes);
    out.offsets.resize(count * scale_bytes);
    std::vector<float> values;
    for (int row = 0; row < count; row += block_rows) {
      const int taken = std::min(block_rows, count - row);
      values.resize(int64_t{taken} * columns());
      read_floats(*source_, first + row, taken, values.data());
      const AffineOutput output{&out.data[row * row_bytes()], &out.scales[row * scale_bytes],
                                &out.offsets[row * scale_bytes]};
      if (!fit_affine(values, format(), output)) {
        fail(ErrorCode::bad_checkpoint, "cannot quantize {}: it holds NaN, infinite or huge values", name());
      }
    }
  }

 private:
  WeightPtr source_;
};

}  // namespace

WeightFormat format_after(QuantizeTo target, const std::string& name, int columns,
                          const WeightFormat& format) {
  if (target.bits == 0) return format;
  const WeightFormat wanted{format.type, target.bits, target.group};
  if (format.quantized() && format != wanted) {
    fail(ErrorCode::invalid_argument,
         "cannot quantize to {}: {} is already quantized ({}); use it as it is, or start from float weights",
         describe(wanted), name, describe(format));
  }
  return columns % target.group == 0 ? wanted : format;
}

WeightPtr quantized(WeightPtr source, QuantizeTo target) {
  const WeightFormat format = format_after(target, source->name(), source->columns(), source->format());
  if (format == source->format()) return source;
  return std::make_shared<QuantizedWeight>(std::move(source), format);
}

}  // namespace ingot
