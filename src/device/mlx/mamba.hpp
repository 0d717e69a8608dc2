#pragma once

#include "device/mlx/convolution.hpp"

namespace ingot::mlx_device {

/// A long segment goes through the state in chunks of so many tokens, whose pairs are held for each head.
constexpr int kScanTokens = 64;

/// `op::Mamba`.
class Mamba {
 public:
  Mamba(const op::Mamba& op, Weights& weights);

  mx::array operator()(const mx::array& input, States::Step& step) const;

 private:
  /// `input` is [sequences, tokens, width]. Returns S^T q + skip * v as [sequences, tokens, key_heads, the
  /// value heads of each, value_size].
  mx::array advance(const mx::array& input, const States::Run& run, States::Step& step) const;

  int layer_;
  DeltaShape sizes_;
  CausalConvolution convolve_;
  const Vector* decay_log_;
  const Vector* decay_bias_;
  const Vector* skip_;
  const Vector* norm_;
  float epsilon_;
};

}  // namespace ingot::mlx_device
