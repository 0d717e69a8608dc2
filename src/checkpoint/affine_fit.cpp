#include "checkpoint/affine_fit.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

namespace ingot {
namespace {

// Groups are fitted side by side, one in each lane. Every loop over lanes then vectorizes without reordering
// a sum, and a group's result does not depend on its neighbours.
constexpr int kLanes = 16;
constexpr int kMaxGroup = 128;
constexpr float kMaxMagnitude = 1e15F;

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

class Tile {
 public:
  /// Takes up to `kLanes` groups.
  Tile(std::span<const float> values, const WeightFormat& format)
      : format_(format),
        groups_(static_cast<int>(values.size()) / format.group),
        top_(static_cast<float>((1 << format.bits) - 1)) {
    for (int l = 0; l < kLanes; ++l) {
      const float* group = &values[static_cast<size_t>(std::min(l, groups_ - 1)) * format.group];
      for (int i = 0; i < format.group; ++i) values_[i][l] = group[i];
    }
  }

  Grid fit() const {
    Lanes low = values_[0];
    Lanes high = values_[0];
    for (int i = 1; i < format_.group; ++i) {
      for (int l = 0; l < kLanes; ++l) {
        low[l] = std::min(low[l], values_[i][l]);
        high[l] = std::max(high[l], values_[i][l]);
      }
    }
    Grid grid{.offset = low};
    for (int l = 0; l < kLanes; ++l) grid.scale[l] = (high[l] - low[l]) / top_;
    round_to(format_.type, grid.scale);
    return grid;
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
          const float code = nearest_code((values_[i + j][l] - grid.offset[l]) * inverse[l], top_);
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
  WeightFormat format_;
  int groups_;
  float top_;
  std::array<Lanes, kMaxGroup> values_;
};

}  // namespace

bool fit_affine(std::span<const float> values, const WeightFormat& format, const AffineOutput& out) {
  int unfit = 0;
  for (const float value : values) unfit |= static_cast<int>(!(std::abs(value) < kMaxMagnitude));
  if (unfit != 0) return false;
  const size_t tile_values = size_t{kLanes} * format.group;
  for (size_t start = 0; start < values.size(); start += tile_values) {
    const Tile tile(values.subspan(start, std::min(tile_values, values.size() - start)), format);
    const size_t scale_offset = start / format.group * size_of(format.type);
    tile.write(tile.fit(),
               {out.codes + start * format.bits / 8, out.scales + scale_offset, out.offsets + scale_offset});
  }
  return true;
}

}  // namespace ingot
