#pragma once

#include "device/mlx/states.hpp"

namespace ingot::mlx_device {

/// The `Convolution` of a recurrent layer.
class CausalConvolution {
 public:
  CausalConvolution(const Convolution& convolution, int layer, Weights& weights, int dilation = 1);

  /// Of the first channels of `input`, which is [sequences, tokens, width]. It saves the last of them.
  mx::array operator()(const mx::array& input, const States::Run& run, States::Step& step) const;
  /// The same with silu, in f32.
  mx::array activated(const mx::array& input, const States::Run& run, States::Step& step) const;

 private:
  int layer_;
  int channels_;
  int taps_;
  int dilation_;
  const Vector* weights_;
  const Vector* bias_;
};

/// `op::GatedConvolution`.
class GatedConvolution {
 public:
  GatedConvolution(const op::GatedConvolution& op, Weights& weights)
      : convolve_(op.convolution, op.state, weights) {}

  mx::array operator()(const mx::array& input, States::Step& step) const;

 private:
  CausalConvolution convolve_;
};

/// `op::DilatedConvolution`.
class DilatedConvolution {
 public:
  DilatedConvolution(const op::DilatedConvolution& op, Weights& weights)
      : convolve_(op.convolution, op.state, weights, op.dilation) {}

  mx::array operator()(const mx::array& input, States::Step& step) const;

 private:
  CausalConvolution convolve_;
};

}  // namespace ingot::mlx_device
