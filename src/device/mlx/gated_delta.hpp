#pragma once

#include "device/mlx/convolution.hpp"

namespace ingot::mlx_device {

/// `op::GatedDelta`.
class GatedDelta {
 public:
  GatedDelta(const op::GatedDelta& op, Weights& weights);

  mx::array operator()(const mx::array& input, States::Step& step) const;

 private:
  /// `input` is [sequences, tokens, width]. Returns S^T q as [sequences, tokens, value_heads, value_size].
  mx::array advance(const mx::array& input, const States::Run& run, States::Step& step) const;

  int layer_;
  DeltaShape sizes_;
  CausalConvolution convolve_;
  const Vector* decay_log_;
  const Vector* decay_bias_;
  const Vector* norm_;
  float epsilon_;
  Activation gate_;
  mx::array query_weight_;  // these two turn an RMS norm into the op's own
  mx::array key_weight_;
};

}  // namespace ingot::mlx_device
