#pragma once

#include "device/cuda/constants.hpp"
#include "device/cuda/value_buffers.hpp"

namespace ingot::cuda {

/// Lowers `Concat` and the ops that only a tower has, but for its LayerNorm, which is fused as the other
/// norms are.
struct TowerLowering {
  PatchShape shape;
  const uint8_t* pixels;
  Constants& constants;
  ValueBuffers& values;
  std::vector<Step>& steps;

  /// Whether the op adds the `Forms::bias` of its input.
  static bool adds_bias(const Op& op);

  void lower(const op::Patches& op, const Node& node);
  void lower(const op::Locate& op, const Node& node);
  void lower(const op::Activate& op, const Node& node);
  void lower(const op::Clamp& op, const Node& node);
  void lower(const op::Concat& op, const Node& node);
  void lower(const op::Join& op, const Node& node);
  void lower(const op::Pool& op, const Node& node);
  void lower(const op::PatchAttention& op, const Node& node);

 private:
  RowCopy& add_copy(Value input, Value output, int first_column = 0);
};

}  // namespace ingot::cuda
