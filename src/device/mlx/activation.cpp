#include "device/mlx/activation.hpp"

#include "device/mlx/chain.hpp"

namespace ingot::mlx_device {
namespace {

/// Inputs: gate, x, limit.
template <Activation Kind>
Arrays gate_chain(const Arrays& in) {
  mx::array gate = mx::astype(in[0], mx::float32);
  if constexpr (Kind == Activation::silu) {
    gate = gate * mx::sigmoid(gate);
  } else if constexpr (Kind == Activation::sigmoid) {
    gate = mx::sigmoid(gate);
  } else if constexpr (Kind == Activation::relu) {
    gate = mx::maximum(gate, mx::array(0.0F));
  } else if constexpr (Kind == Activation::gelu_tanh) {
    // (1 + tanh(z)) / 2 is sigmoid(2 z).
    gate = gate * mx::sigmoid(gate * (1.595769F + 0.07135482F * mx::square(gate)));
  } else if constexpr (Kind == Activation::gelu_erf) {
    gate = 0.5F * gate * (1.0F + mx::erf(0.7071068F * gate));
  } else {
    gate = mx::minimum(gate, in[2]);
    gate = gate * mx::sigmoid(1.702F * gate);
  }
  const mx::array x = Kind == Activation::clamped_swiglu ? mx::clip(in[1], -in[2], in[2]) + 1.0F : in[1];
  return {mx::astype(gate * x, in[0].dtype())};
}

}  // namespace

mx::array gated(Activation activation, const mx::array& gate, const mx::array& x, float limit) {
  switch (activation) {
    case Activation::silu:
      return fused(gate_chain<Activation::silu>, {gate, x});
    case Activation::sigmoid:
      return fused(gate_chain<Activation::sigmoid>, {gate, x});
    case Activation::gelu_tanh:
      return fused(gate_chain<Activation::gelu_tanh>, {gate, x});
    case Activation::gelu_erf:
      return fused(gate_chain<Activation::gelu_erf>, {gate, x});
    case Activation::relu:
      return fused(gate_chain<Activation::relu>, {gate, x});
    case Activation::clamped_swiglu:
      return fused(gate_chain<Activation::clamped_swiglu>, {gate, x, mx::array(limit)});
  }
  fail(ErrorCode::unsupported, "the mlx device has no activation {}", static_cast<int>(activation));
}

}  // namespace ingot::mlx_device
