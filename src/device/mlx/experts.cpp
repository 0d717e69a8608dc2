#include "device/mlx/experts.hpp"

#include "device/mlx/activation.hpp"

namespace ingot::mlx_device {
namespace {

/// From this many rows an expert on average, Metal multiplies sorted rows as tiles, and not one by one.
constexpr int kRowsWorthSorting = 4;

}  // namespace

Experts::Experts(const op::Experts& op, Weights& weights)
    : router_{weights.matrix({op.router.logits.weight}),
              weights.vector(op.router.logits.bias, FloatType::f32)},
      gate_{weights.matrix({op.gate.weight}), weights.vector(op.gate.bias)},
      up_{weights.matrix({op.up.weight}), weights.vector(op.up.bias)},
      down_{weights.matrix({op.down.weight}), weights.vector(op.down.bias)},
      scales_(weights.vector(op.router.scales, FloatType::f32)),
      count_(op.count()),
      chosen_(op.router.chosen),
      renormalize_(op.router.renormalize),
      activation_(op.activation),
      limit_(op.limit) {}

std::pair<mx::array, mx::array> Experts::route(const mx::array& x) const {
  // Logits rounded to 16 bits would often tie, and change the choice.
  mx::array logits = router_.matrix->multiply_in(FloatType::f32, x);
  if (*router_.bias) logits = logits + **router_.bias;
  const mx::array experts = mx::contiguous(narrow(mx::argpartition(-logits, chosen_ - 1, 1), 1, 0, chosen_));
  const mx::array weights = renormalize_ ? mx::softmax(mx::take_along_axis(logits, experts, 1), 1)
                                         : mx::take_along_axis(mx::softmax(logits, 1), experts, 1);
  return {experts, *scales_ ? weights * mx::take(**scales_, experts) : weights};
}

mx::array Experts::project(const Part& part, const mx::array& x, const mx::array& experts,
                           bool sorted) const {
  const mx::array product = part.matrix->multiply_by_experts(x, experts, count_, sorted);
  return *part.bias ? product + mx::take(mx::reshape(**part.bias, {count_, 1, -1}), experts, 0) : product;
}

mx::array Experts::operator()(const mx::array& x, const mx::array& router_input) const {
  auto [experts, weights] = route(router_input);
  const int rows = x.shape(0);
  mx::array inputs = mx::reshape(x, {rows, 1, 1, -1});
  std::optional<mx::array> order;
  if (rows * chosen_ >= kRowsWorthSorting * count_) {
    order = mx::argsort(mx::flatten(experts), 0);
    experts = mx::take(experts, *order);
    inputs =
        mx::take(mx::squeeze(inputs, 1), mx::floor_divide(*order, mx::array(chosen_, order->dtype())), 0);
  }
  const bool sorted = order.has_value();
  const mx::array inner = gated(activation_, project(gate_, inputs, experts, sorted),
                                project(up_, inputs, experts, sorted), limit_);
  mx::array results = project(down_, inner, experts, sorted);
  if (sorted) results = mx::take(results, mx::argsort(*order, 0), 0);
  return mx::astype(mx::sum(mx::reshape(results, {rows, chosen_, -1}) * mx::expand_dims(weights, 2), 1),
                    x.dtype());
}

}  // namespace ingot::mlx_device
