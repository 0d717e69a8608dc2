#pragma once

#include "device/mlx/backend.hpp"
#include "plan/batch.hpp"
#include "plan/plan.hpp"

namespace ingot::mlx_device {

/// Along the last axis, rotates channel i with i + n by angle i, where `angles` has n and broadcasts to `x`.
mx::array apply_rope(const mx::array& x, const mx::array& angles);

/// The `Place` of each row of a step.
struct Places {
  explicit Places(const std::vector<Segment>& segments);

  mx::array times;                    // [rows]
  std::optional<mx::array> all;       // [rows, 3], unless each row's three are equal
  std::optional<mx::array> are_long;  // [rows, 1], if any row is of a segment that `is_long`
};

class Rotation {
 public:
  Rotation(const Rope& rope, int head_size);

  /// `x` is [rows, heads, head_size].
  mx::array operator()(const mx::array& x, const Places& places) const;

 private:
  Rope rope_;
  std::optional<mx::array> periods_;     // in radians, as MLX wants them; empty if nothing rotates
  std::optional<mx::array> magnitudes_;  // of each channel; empty if all are 1
};

}  // namespace ingot::mlx_device
