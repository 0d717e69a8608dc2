#include "checkpoint/formats/fit.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace ingot {
namespace {

// Groups are fitted side by side, one in each lane of the vectors that every 64-bit CPU has. No sum crosses
// lanes, so a group's result does not depend on its neighbours.
constexpr int kLanes = 4;
using Floats = float __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));

constexpr int kMaxGroup = 128;
constexpr float kMaxMagnitude = 1e15F;
/// A sum with this has a unit in its last place, which rounds what was added to an integer.
constexpr float kRounder = 0x1p23F;

/// How far the ends of a first guess lie inside the group's range, in steps. Least squares only finds the
/// nearest minimum, so it starts from several.
struct Trim {
  float low;
  float high;
};
constexpr std::array<Trim, 6> kTrims = {
    {{0, 0}, {0.5F, 0}, {0, 0.5F}, {0.5F, 0.5F}, {-0.3F, 0.25F}, {0.25F, -0.3F}}};

/// The values `code * scale + offset`.
struct Grid {
  Floats scale;
  Floats offset;
  Floats error = Floats{} + std::numeric_limits<float>::infinity();  // weighted and squared, less a constant

  void keep_better(const Grid& other) {
    const auto better = other.error < error;  // never if it is NaN
    scale = better ? other.scale : scale;
    offset = better ? other.offset : offset;
    error = better ? other.error : error;
  }
};

Floats least(Floats a, Floats b) {
  return a < b ? a : b;
}

Floats greatest(Floats a, Floats b) {
  return a > b ? a : b;
}

Floats reciprocal(Floats scale) {
  return greatest(scale, -scale) > 1e-30F ? 1 / scale : Floats{};
}

Floats round_to(FloatType type, Floats values) {
  if (type == FloatType::bf16) {
    return std::bit_cast<Floats>((std::bit_cast<Words>(values) + 0x8000) & 0xffff0000);
  }
  if (type == FloatType::f16) {
    for (int l = 0; l < kLanes; ++l) values[l] = f16_to_float(float_to_f16(values[l]));
  }
  return values;
}

/// Value `i` of each lane's group.
Floats gather(const std::array<const float*, kLanes>& groups, int i) {
  return Floats{groups[0][i], groups[1][i], groups[2][i], groups[3][i]};
}

class Tile {
 public:
  /// Takes up to `kLanes` groups, of which the first starts at `column`.
  Tile(std::span<const float> values, std::span<const float> importance, size_t column,
       const WeightFormat& format)
      : format_(format),
        groups_(static_cast<int>(values.size()) / format.group),
        top_(static_cast<float>((1 << format.bits) - 1)) {
    std::array<const float*, kLanes> group_values{};
    std::array<const float*, kLanes> group_weights{};
    for (int l = 0; l < kLanes; ++l) {
      const size_t start = static_cast<size_t>(std::min(l, groups_ - 1)) * format.group;
      group_values[l] = &values[start];
      group_weights[l] = &importance[(column + start) % importance.size()];
    }
    low_ = gather(group_values, 0);
    for (int i = 0; i < format_.group; ++i) {
      values_[i] = gather(group_values, i);
      weights_[i] = gather(group_weights, i);
      low_ = least(low_, values_[i]);
    }
    for (int i = 0; i < format_.group; ++i) {
      values_[i] -= low_;
      range_ = greatest(range_, values_[i]);
      sum_w_ += weights_[i];
      sum_x_ += weights_[i] * values_[i];
    }
  }

  Grid fit() const {
    Grid best = spanning(kTrims[0]);
    for (const Trim& trim : kTrims) best.keep_better(refine(spanning(trim)));
    best.keep_better(refine(best));
    return best;
  }

  void write(const Grid& grid, const AffineOutput& out) const {
    using Array = std::array<float, kLanes>;
    from_floats(format_.type, std::bit_cast<Array>(grid.scale).data(), groups_, out.scales);
    from_floats(format_.type, std::bit_cast<Array>(grid.offset).data(), groups_, out.offsets);
    const Floats origin = grid.offset - low_;
    const Floats inverse = reciprocal(grid.scale);
    const int bits = format_.bits;
    std::array<std::array<std::byte, kMaxGroup + sizeof(uint64_t)>, kLanes> streams;
    for (int i = 0; i < format_.group; i += 8) {  // Eight codes fill `bits` whole bytes.
      std::array<Words, 2> halves{};
      for (int j = 0; j < 8; ++j) {
        const Words code = std::bit_cast<Words>(position(i + j, origin, inverse) + kRounder) & 0xff;
        halves[j / 4] |= code << (j % 4 * bits);
      }
      for (int l = 0; l < kLanes; ++l) {
        const uint64_t word = halves[0][l] | uint64_t{halves[1][l]} << (4 * bits);
        std::memcpy(&streams[l][i / 8 * bits], &word, sizeof(word));
      }
    }
    const size_t group_bytes = format_.group * bits / 8;
    for (int l = 0; l < groups_; ++l)
      std::memcpy(out.codes + l * group_bytes, streams[l].data(), group_bytes);
  }

 private:
  /// The code of value `i`, before rounding.
  Floats position(int i, Floats origin, Floats inverse_scale) const {
    return least(greatest((values_[i] - origin) * inverse_scale, Floats{}), Floats{} + top_);
  }

  Grid spanning(const Trim& trim) const {
    const Floats step = range_ / top_;
    return {round_to(format_.type, step * (1 - (trim.low + trim.high) / top_)),
            round_to(format_.type, low_ + trim.low * step)};
  }

  /// Takes the codes that `start` gives, and fits a storable grid to them by least squares.
  Grid refine(const Grid& start) const {
    const Floats inverse = reciprocal(start.scale);
    Floats sum_q{};
    Floats sum_qq{};
    Floats sum_qx{};
    for (int i = 0; i < format_.group; ++i) {
      const Floats code = (position(i, start.offset - low_, inverse) + kRounder) - kRounder;
      const Floats weighted = weights_[i] * code;
      sum_q += weighted;
      sum_qq += weighted * code;
      sum_qx += weighted * values_[i];
    }
    const Floats mean = sum_q / sum_w_;
    const Floats scale = round_to(format_.type, (sum_qx - mean * sum_x_) / (sum_qq - mean * sum_q));
    const Floats offset = round_to(format_.type, low_ + (sum_x_ - scale * sum_q) / sum_w_);
    const Floats origin = offset - low_;
    return {
        scale, offset,
        scale * (scale * sum_qq + 2 * (origin * sum_q - sum_qx)) + origin * (origin * sum_w_ - 2 * sum_x_)};
  }

  WeightFormat format_;
  int groups_;
  float top_;
  Floats low_{};
  Floats range_{};
  // In the names of sums, w is a weight, and x (a value) and q (a code) stand for their products with it.
  Floats sum_w_{};
  Floats sum_x_{};
  std::array<Floats, kMaxGroup> values_;  // less `low_`, so that the sums cancel less
  std::array<Floats, kMaxGroup> weights_;
};

constexpr uint32_t kSizeBits = 0x7fffffff;
constexpr uint32_t kHuge = std::bit_cast<uint32_t>(0x1p30F);

/// The nearest code, or of two the even one. The value is at most 448 in size.
std::byte fp8_code(float value) {
  constexpr float kSubnormalSteps = 0x1p14F;  // a sum with this is rounded to 2^-9
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t size = bits & kSizeBits;
  const uint32_t normal = ((size + 0x7ffff + (size >> 20 & 1)) >> 20) - 8 * (127 - 7);
  const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(size) + kSubnormalSteps) & 15;
  return static_cast<std::byte>((bits >> 24 & 0x80) |
                                (size < std::bit_cast<uint32_t>(0x1p-6F) ? subnormal : normal));
}

}  // namespace

bool fit_affine(std::span<const float> values, std::span<const float> importance, const WeightFormat& format,
                const AffineOutput& out) {
  int unfit = 0;
  for (const float value : values) unfit |= static_cast<int>(!(std::abs(value) < kMaxMagnitude));
  if (unfit != 0) return false;
  const size_t tile_values = size_t{kLanes} * format.group;
  for (size_t start = 0; start < values.size(); start += tile_values) {
    const Tile tile(values.subspan(start, std::min(tile_values, values.size() - start)), importance, start,
                    format);
    const size_t scale_offset = start / format.group * size_of(format.type);
    tile.write(tile.fit(),
               {out.codes + start * format.bits / 8, out.scales + scale_offset, out.offsets + scale_offset});
  }
  return true;
}

// Floats are as exact at any scale, so a power of two loses nothing: the least that leaves no code above 448.
bool fit_fp8(std::span<const float> values, int columns, std::byte* codes, std::byte* scales) {
  for (; !values.empty(); values = values.subspan(columns)) {
    const std::span<const float> row = values.first(columns);
    uint32_t largest = 0;  // NaN is above all
    for (const float value : row) largest = std::max(largest, std::bit_cast<uint32_t>(value) & kSizeBits);
    if (largest >= kHuge) return false;
    const int exponent = std::max(static_cast<int>((largest + 0x1fffff) >> 23) - 8, 32);  // 448 is 1.75 * 2^8
    const float inverse = power_of_two(254 - exponent);
    codes =
        std::transform(row.begin(), row.end(), codes, [&](float value) { return fp8_code(value * inverse); });
    scales = std::fill_n(scales, columns / kFp8.group, static_cast<std::byte>(exponent));
  }
  return true;
}

}  // namespace ingot
