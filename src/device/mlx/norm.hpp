#pragma once

#include <mlx/fast.h>

#include "device/mlx/weights.hpp"
#include "plan/plan.hpp"

namespace ingot::mlx_device {

class Norm {
 public:
  Norm(const RmsNorm& norm, Weights& weights)
      : weight_(weights.vector(norm.weight)), epsilon_(norm.epsilon) {}

  mx::array operator()(const mx::array& x) const {
    if (!*weight_) return x;
    const int width = (*weight_)->shape(0);
    if (width == x.shape(-1)) return mx::fast::rms_norm(x, *weight_, epsilon_);
    return mx::reshape(mx::fast::rms_norm(mx::reshape(x, {-1, width}), *weight_, epsilon_), x.shape());
  }

 private:
  const Vector* weight_;
  float epsilon_;
};

}  // namespace ingot::mlx_device
