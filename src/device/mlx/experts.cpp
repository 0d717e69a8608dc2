#include "device/mlx/experts.hpp"

#include <cmath>
#include <utility>

#include "checkpoint/views.hpp"
#include "checkpoint/widening.hpp"
#include "device/mlx/activation.hpp"
#include "device/mlx/chain.hpp"

namespace ingot::mlx_device {
namespace {

/// From this many rows an expert on average, Metal multiplies sorted rows as tiles, and not one by one.
constexpr int kRowsWorthSorting = 4;

/// Each expert's rows of `gate`, and then its rows of `up`.
Projection side_by_side(const op::Experts& op) {
  const int count = op.count();
  const int width = op.inner_width();
  std::vector<int> order(2 * count);
  for (int run = 0; run < 2 * count; ++run) order[run] = run % 2 * count + run / 2;
  const auto interleaved = [&](const WeightPtr& gate, const WeightPtr& up) {
    return reorder_rows(stack_rows(gate->name(), {gate, up}), 0, width, order);
  };
  const auto column = [&](const WeightPtr& bias) {
    return computed(bias->name(), count * width, 1, FloatType::f32, [bias] { return read_floats(*bias); });
  };
  return {interleaved(op.gate.weight, op.up.weight),
          op.gate.bias ? interleaved(column(op.gate.bias), column(op.up.bias)) : nullptr};
}

/// Inputs: results, and their weights in f32.
Arrays weighted_results(const Arrays& in) {
  return {in[0] * in[1]};
}

}  // namespace

Experts::Experts(const op::Experts& op, Weights& weights)
    : router_{weights.matrix({retyped(widened(op.router.logits.weight), FloatType::f32)}),
              weights.vector(op.router.logits.bias, FloatType::f32)},
      down_{weights.matrix({op.down.weight}), weights.vector(op.down.bias)},
      scales_(weights.vector(op.router.scales, FloatType::f32)),
      sigmoid_(op.router.sigmoid),
      choice_bias_(
          weights.vector(sigmoid_ ? std::exchange(sigmoid_->bias, nullptr) : nullptr, FloatType::f32)),
      count_(op.count()),
      chosen_(op.router.chosen),
      renormalize_(op.router.renormalize),
      activation_(op.activation),
      limit_(op.limit) {
  const bool alike =
      op.gate.weight && op.gate.weight->format() == op.up.weight->format() && !op.gate.bias == !op.up.bias;
  for (const Projection& part : alike ? std::vector{side_by_side(op)} : std::vector{op.gate, op.up}) {
    if (part.weight) inner_.push_back({weights.matrix({part.weight}), weights.vector(part.bias)});
  }
}

mx::array Experts::merits_of(const mx::array& scores, const SigmoidScores& rule) const {
  mx::array merits = *choice_bias_ ? scores + **choice_bias_ : scores;
  if (rule.open_groups == rule.groups) return merits;
  const mx::array groups = mx::unflatten(merits, 1, {rule.groups, -1});
  const mx::array sums = mx::sum(mx::topk(groups, 2, 2), 2, /*keepdims=*/true);
  const mx::array closed = narrow(mx::argpartition(-sums, rule.open_groups - 1, 1), 1, rule.open_groups,
                                  rule.groups - rule.open_groups);
  return mx::flatten(mx::put_along_axis(groups, closed, mx::array(-INFINITY), 1), 1, 2);
}

std::pair<mx::array, mx::array> Experts::route(const mx::array& x) const {
  // Logits rounded to 16 bits would often tie, and change the choice.
  mx::array logits = router_.matrix->multiply_in(FloatType::f32, x);
  if (*router_.bias) logits = logits + **router_.bias;
  const auto choose = [&](const mx::array& merits) {
    return mx::contiguous(narrow(mx::argpartition(-merits, chosen_ - 1, 1), 1, 0, chosen_));
  };
  const auto scaled = [&](const mx::array& experts, const mx::array& weights) {
    return std::pair(experts, *scales_ ? weights * mx::take(**scales_, experts) : weights);
  };
  if (sigmoid_) {
    const mx::array scores = mx::sigmoid(logits);
    const mx::array experts = choose(merits_of(scores, *sigmoid_));
    const mx::array own = mx::take_along_axis(scores, experts, 1);
    return scaled(experts,
                  renormalize_ ? own / (mx::sum(own, 1, /*keepdims=*/true) + sigmoid_->epsilon) : own);
  }
  const mx::array experts = choose(logits);
  return scaled(experts, renormalize_ ? mx::softmax(mx::take_along_axis(logits, experts, 1), 1)
                                      : mx::take_along_axis(mx::softmax(logits, 1), experts, 1));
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
  Arrays halves;
  for (const Part& part : inner_) halves.push_back(project(part, inputs, experts, sorted));
  if (halves.size() == 1 && activation_ != Activation::relu) halves = mx::split(halves[0], 2, -1);
  mx::array results =
      project(down_, gated(activation_, halves.front(), halves.back(), limit_), experts, sorted);
  if (sorted) results = mx::take(results, mx::argsort(*order, 0), 0);
  results = fused(weighted_results, {mx::reshape(results, {rows, chosen_, -1}), mx::expand_dims(weights, 2)});
  return mx::astype(mx::sum(results, 1), x.dtype());
}

}  // namespace ingot::mlx_device
