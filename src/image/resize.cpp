#include "image/resize.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

namespace ingot {
namespace {

constexpr int kChannels = 3;
constexpr int kMostFractionBits = 22;  // Sums of bytes then stay within 32 bits.
constexpr int kLanes = 32;             // bytes whose sums stay in registers
constexpr int kBandRows = 32;

/// Keys' cubic, with a = -0.5.
double cubic(double x) {
  x = std::abs(x);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

double triangle(double x) {
  return std::max(1 - std::abs(x), 0.0);
}

double lanczos(double x) {
  const auto sinc = [](double at) {
    return at == 0 ? 1 : std::sin(at * std::numbers::pi) / (at * std::numbers::pi);
  };
  return std::abs(x) < 3 ? sinc(x) * sinc(x / 3) : 0;
}

struct Kernel {
  double (*weight)(double distance);
  int reach;  // beyond which that is 0
};

Kernel kernel_of(Resampling filter) {
  if (filter == Resampling::bilinear) return {triangle, 1};
  return filter == Resampling::bicubic ? Kernel{cubic, 2} : Kernel{lanczos, 3};
}

/// Makes each output line a weighted sum of neighbouring input lines.
class Filter {
 public:
  Filter(int inputs, int outputs, Kernel kernel) {
    const double scale = static_cast<double>(inputs) / outputs;
    const double stretch = std::max(scale, 1.0);
    std::vector<double> exact;
    for (int output = 0; output < outputs; ++output) {
      const double centre = scale * (output + 0.5);
      const int first = std::max(static_cast<int>(std::lround(centre - kernel.reach * stretch)), 0);
      const int end = std::min(static_cast<int>(std::lround(centre + kernel.reach * stretch)), inputs);
      spans_.push_back({first, end - first, exact.size()});
      double sum = 0;
      for (int input = first; input < end; ++input) {
        sum += exact.emplace_back(kernel.weight((input - centre + 0.5) * (1 / stretch)));
      }
      for (size_t i = spans_.back().weights; i < exact.size(); ++i) exact[i] /= sum;
    }
    const double largest = *std::max_element(exact.begin(), exact.end());
    while (bits_ < kMostFractionBits && std::lround(std::ldexp(largest, bits_ + 1)) <= INT16_MAX) ++bits_;
    for (const double weight : exact)
      weights_.push_back(static_cast<int16_t>(std::lround(std::ldexp(weight, bits_))));
  }

  /// Both arrays are whole lines of `length` bytes.
  void apply(const uint8_t* in, size_t length, uint8_t* out) const {
    for (const Span& span : spans_) {
      const uint8_t* lines = in + span.first * length;
      size_t at = 0;
      for (; at + kLanes <= length; at += kLanes) blend<kLanes>(span, lines + at, length, out + at);
      for (; at < length; ++at) blend<1>(span, lines + at, length, out + at);
      out += length;
    }
  }

 private:
  struct Span {
    int first = 0;
    int count = 0;
    size_t weights = 0;  // where its own start
  };

  template <int kCount>
  void blend(const Span& span, const uint8_t* in, size_t stride, uint8_t* out) const {
    const int bits = bits_;
    std::array<int32_t, kCount> sums;
    sums.fill(1 << (bits - 1));
    for (int line = 0; line < span.count; ++line, in += stride) {
      const int16_t weight = weights_[span.weights + line];
#pragma GCC unroll 1  // or it is unrolled before it can be vectorized
      for (int i = 0; i < kCount; ++i) sums[i] += int16_t{in[i]} * weight;
    }
    for (int i = 0; i < kCount; ++i) {
      out[i] = static_cast<uint8_t>(std::clamp<int16_t>(static_cast<int16_t>(sums[i] >> bits), 0, 255));
    }
  }

  std::vector<Span> spans_;
  std::vector<int16_t> weights_;
  int bits_ = 0;  // of their fractions
};

/// Writes the pixel at (row, column) of `in` to (column, row) of `out`. Strides are in pixels.
void transpose(const uint8_t* in, size_t in_stride, int rows, int columns, uint8_t* out, size_t out_stride) {
  for (int left = 0; left < columns; left += kBandRows) {
    for (int row = 0; row < rows; ++row) {
      for (int column = left; column < std::min(left + kBandRows, columns); ++column) {
        std::memcpy(out + (column * out_stride + row) * kChannels,
                    in + (row * in_stride + column) * kChannels, kChannels);
      }
    }
  }
}

/// A band of rows at a time is turned on its side, so that the filter has long lines here too.
Picture resize_width(const Picture& source, int width, Kernel kernel) {
  const Filter filter(source.width, width, kernel);
  constexpr size_t kLine = size_t{kBandRows} * kChannels;
  std::vector<uint8_t> band(source.width * kLine);
  std::vector<uint8_t> resized(width * kLine);
  Picture result{width, source.height, std::vector<uint8_t>(size_t{kChannels} * width * source.height)};
  for (int top = 0; top < source.height; top += kBandRows) {
    const int rows = std::min(kBandRows, source.height - top);
    const size_t before = size_t{kChannels} * top;
    transpose(&source.pixels[before * source.width], source.width, rows, source.width, band.data(),
              kBandRows);
    filter.apply(band.data(), kLine, resized.data());
    transpose(resized.data(), kBandRows, width, rows, &result.pixels[before * width], width);
  }
  return result;
}

Picture resize_height(const Picture& source, int height, Kernel kernel) {
  const size_t line = size_t{kChannels} * source.width;
  Picture result{source.width, height, std::vector<uint8_t>(line * height)};
  Filter(source.height, height, kernel).apply(source.pixels.data(), line, result.pixels.data());
  return result;
}

}  // namespace

Picture resize(Picture source, Size size, Resampling filter) {
  if (source.width != size.width) source = resize_width(source, size.width, kernel_of(filter));
  if (source.height != size.height) source = resize_height(source, size.height, kernel_of(filter));
  return source;
}

}  // namespace ingot
