#include "checkpoint/affine_fit.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

namespace ingot {
namespace {

// Groups are fitted side by side, one in each lane. Every loop over lanes then vectorizes without reordering
// a sum, and a group's result does not depend on its neighbours.
constexpr int kLanes = 16;
constexpr int kMaxGroup = 128;
constexpr float kMaxMagnitude = 1e15F;

/// How far the ends of a first guess lie inside the group's range, in steps. Least squares only finds the
/// nearest minimum, so it starts from several.
struct Trim {
  float low;
  float high;
};
constexpr std::array<Trim, 6> kTrims = {
    {{0, 0}, {0.5F, 0}, {0, 0.5F}, {0.5F, 0.5F}, {-0.3F, 0.25F}, {0.25F, -0.3F}}};

using Lanes = std::array<float, kLanes>;

/// The values `code * scale + offset`.
struct Grid {
  Lanes scale;
  Lanes offset;
};

/// The nearest of the codes 0 to `top`. The sum with 2^23 does the rounding.
inline float nearest_code(float position, float top) {
  position = position > 0 ? position : 0;
  position = position < top ? position : top;
  return (position + 0x1p23F) - 0x1p23F;
}

Lanes reciprocal(const Lanes& scale) {
  Lanes inverse;
  for (int l = 0; l < kLanes; ++l) inverse[l] = std::abs(scale[l]) > 1e-30F ? 1 / scale[l] : 0;
  return inverse;
}

void round_to(FloatType type, Lanes& values) {
  std::array<std::byte, sizeof(Lanes)> narrow;
  from_floats(type, values.data(), kLanes, narrow.data());
  to_floats(type, narrow.data(), kLanes, values.data());
}

/// For each lane, a grid and its weighted squared error, less a constant.
struct Fit {
  Grid grid;
  Lanes error;

  void keep_better(const Fit& other) {
    for (int l = 0; l < kLanes; ++l) {
      const bool better = other.error[l] < error[l];  // never if it is NaN
      grid.scale[l] = better ? other.grid.scale[l] : grid.scale[l];
      grid.offset[l] = better ? other.grid.offset[l] : grid.offset[l];
      error[l] = better ? other.error[l] : error[l];
    }
  }
};

class Tile {
 public:
  /// Takes up to `kLanes` groups, of which the first starts at `column`.
  Tile(std::span<const float> values, std::span<const float> importance, size_t column,
       const WeightFormat& format)
      : format_(format),
        groups_(static_cast<int>(values.size()) / format.group),
        top_(static_cast<float>((1 << format.bits) - 1)) {
    for (int l = 0; l < kLanes; ++l) {
      const size_t start = static_cast<size_t>(std::min(l, groups_ - 1)) * format.group;
      const float* weights = &importance[(column + start) % importance.size()];
      for (int i = 0; i < format.group; ++i) {
        values_[i][l] = values[start + i];
        weights_[i][l] = weights[i];
      }
    }
    measure();
  }

  Grid fit() const {
    Fit best{spanning(kTrims[0])};
    best.error.fill(std::numeric_limits<float>::infinity());
    for (const Trim& trim : kTrims) best.keep_better(refine(spanning(trim)));
    best.keep_better(refine(best.grid));
    return best.grid;
  }

  void write(const Grid& grid, const AffineOutput& out) const {
    from_floats(format_.type, grid.scale.data(), groups_, out.scales);
    from_floats(format_.type, grid.offset.data(), groups_, out.offsets);
    const Lanes inverse = reciprocal(grid.scale);
    const int bits = format_.bits;
    const int64_t group_bytes = format_.group * bits / 8;
    for (int i = 0; i < format_.group; i += 8) {  // Eight codes fill `bits` whole bytes.
      std::array<std::array<uint32_t, kLanes>, 2> halves{};
      for (int j = 0; j < 8; ++j) {
        for (int l = 0; l < kLanes; ++l) {
          const float code =
              nearest_code((values_[i + j][l] - (grid.offset[l] - low_[l])) * inverse[l], top_);
          halves[j / 4][l] |= static_cast<uint32_t>(static_cast<int32_t>(code)) << (j % 4 * bits);
        }
      }
      for (int l = 0; l < groups_; ++l) {
        const uint64_t word = halves[0][l] | uint64_t{halves[1][l]} << (4 * bits);
        std::memcpy(out.codes + l * group_bytes + i / 8 * bits, &word, bits);
      }
    }
  }

 private:
  /// Moves each group's least value to zero, so that the sums below cancel less, and finds the rest of its
  /// statistics.
  void measure() {
    low_ = values_[0];
    for (int i = 1; i < format_.group; ++i) {
      for (int l = 0; l < kLanes; ++l) low_[l] = std::min(low_[l], values_[i][l]);
    }
    for (int i = 0; i < format_.group; ++i) {
      for (int l = 0; l < kLanes; ++l) {
        values_[i][l] -= low_[l];
        range_[l] = std::max(range_[l], values_[i][l]);
        sum_w_[l] += weights_[i][l];
        sum_x_[l] += weights_[i][l] * values_[i][l];
      }
    }
  }

  Grid spanning(const Trim& trim) const {
    Grid grid;
    for (int l = 0; l < kLanes; ++l) {
      const float step = range_[l] / top_;
      grid.scale[l] = step * (1 - (trim.low + trim.high) / top_);
      grid.offset[l] = low_[l] + trim.low * step;
    }
    round_to(format_.type, grid.scale);
    round_to(format_.type, grid.offset);
    return grid;
  }

  /// Takes the codes that `start` gives, and fits a storable grid to them by least squares.
  Fit refine(const Grid& start) const {
    const Lanes inverse = reciprocal(start.scale);
    Lanes sum_q{};  // Sums are weighted; q is a code and x a value.
    Lanes sum_qq{};
    Lanes sum_qx{};
    for (int i = 0; i < format_.group; ++i) {
      for (int l = 0; l < kLanes; ++l) {
        const float code = nearest_code((values_[i][l] - (start.offset[l] - low_[l])) * inverse[l], top_);
        const float weighted = weights_[i][l] * code;
        sum_q[l] += weighted;
        sum_qq[l] += weighted * code;
        sum_qx[l] += weighted * values_[i][l];
      }
    }
    Fit fit;
    auto& [scale, offset] = fit.grid;
    for (int l = 0; l < kLanes; ++l) {
      const float mean = sum_q[l] / sum_w_[l];
      scale[l] = (sum_qx[l] - mean * sum_x_[l]) / (sum_qq[l] - mean * sum_q[l]);
    }
    round_to(format_.type, scale);
    for (int l = 0; l < kLanes; ++l) offset[l] = low_[l] + (sum_x_[l] - scale[l] * sum_q[l]) / sum_w_[l];
    round_to(format_.type, offset);
    for (int l = 0; l < kLanes; ++l) {
      const float origin = offset[l] - low_[l];
      fit.error[l] = scale[l] * (scale[l] * sum_qq[l] + 2 * (origin * sum_q[l] - sum_qx[l])) +
                     origin * (origin * sum_w_[l] - 2 * sum_x_[l]);
    }
    return fit;
  }

  WeightFormat format_;
  int groups_;
  float top_;
  std::array<Lanes, kMaxGroup> values_;  // less `low_`
  std::array<Lanes, kMaxGroup> weights_;
  Lanes low_{};
  Lanes range_{};
  Lanes sum_w_{};
  Lanes sum_x_{};
};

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

}  // namespace ingot
