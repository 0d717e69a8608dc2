#pragma once

#include <mlx/fast.h>

#include "device/mlx/weights.hpp"
#include "plan/plan.hpp"

namespace ingot::mlx_device {

class Norm {
 public:
  Norm(const RmsNorm& norm, Weights& weights, int groups = 1)
      : weight_(weights.vector(norm.weight)), epsilon_(norm.epsilon), groups_(groups) {}

  mx::array operator()(const mx::array& x) const {
    if (!*weight_) return x;
    const int width = (*weight_)->shape(0);
    if (groups_ > 1) {
      const mx::array normed =
          mx::fast::rms_norm(mx::reshape(x, {-1, width / groups_}), std::nullopt, epsilon_);
      return mx::reshape(mx::reshape(normed, {-1, width}) * **weight_, x.shape());
    }
    if (width == x.shape(-1)) return mx::fast::rms_norm(x, *weight_, epsilon_);
    return mx::reshape(mx::fast::rms_norm(mx::reshape(x, {-1, width}), *weight_, epsilon_), x.shape());
  }

 private:
  const Vector* weight_;
  float epsilon_;
  int groups_;
};

}  // namespace ingot::mlx_device
