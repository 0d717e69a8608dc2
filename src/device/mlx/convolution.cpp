#include "device/mlx/convolution.hpp"

#include "device/mlx/chain.hpp"

namespace ingot::mlx_device {
namespace {

Arrays silu(const Arrays& in) {
  const mx::array x = mx::astype(in[0], mx::float32);
  return {x * mx::sigmoid(x)};
}

}  // namespace

CausalConvolution::CausalConvolution(const Convolution& convolution, int layer, Weights& weights,
                                     int dilation)
    : layer_(layer),
      channels_(convolution.weights->rows()),
      taps_(convolution.weights->columns()),
      dilation_(dilation),
      weights_(weights.vector(convolution.weights)),
      bias_(weights.vector(convolution.bias)) {}

mx::array CausalConvolution::operator()(const mx::array& input, const States::Run& run,
                                        States::Step& step) const {
  const mx::array window =
      mx::concatenate({run.in.of(step.before[layer_][0]), narrow(input, 2, 0, channels_)}, 1);
  mx::array& histories = step.written[layer_][0];
  int end = 0;
  for (const mx::array& out : run.outs) {
    end += run.stride();
    histories =
        mx::scatter(histories, out, mx::expand_dims(narrow(window, 1, end, (taps_ - 1) * dilation_), 1), 0);
  }
  const mx::array result =
      mx::conv1d(window, mx::reshape(**weights_, {channels_, taps_, 1}), 1, 0, dilation_, channels_);
  return *bias_ ? result + **bias_ : result;
}

mx::array CausalConvolution::activated(const mx::array& input, const States::Run& run,
                                       States::Step& step) const {
  return fused(silu, {(*this)(input, run, step)});
}

mx::array GatedConvolution::operator()(const mx::array& input, States::Step& step) const {
  const Arrays parts = mx::split(input, 3, 1);
  return parts[1] * step.map_runs(parts[0] * parts[2], [&](const mx::array& rows, const States::Run& run) {
    return convolve_(rows, run, step);
  });
}

mx::array DilatedConvolution::operator()(const mx::array& input, States::Step& step) const {
  return step.map_runs(input, [&](const mx::array& rows, const States::Run& run) {
    return mx::astype(convolve_.activated(rows, run, step), rows.dtype());
  });
}

}  // namespace ingot::mlx_device
