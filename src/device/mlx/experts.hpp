#pragma once

#include "device/mlx/weights.hpp"
#include "plan/plan.hpp"

namespace ingot::mlx_device {

/// `op::Experts` but for the shared one. The routing stays on the device, and each product serves all rows
/// and experts.
class Experts {
 public:
  Experts(const op::Experts& op, Weights& weights);

  mx::array operator()(const mx::array& x, const mx::array& router_input) const;

 private:
  struct Part {
    const Matrix* matrix;
    const Vector* bias;
  };

  /// The chosen experts and their weights, each [rows, chosen].
  std::pair<mx::array, mx::array> route(const mx::array& x) const;
  mx::array project(const Part& part, const mx::array& x, const mx::array& experts, bool sorted) const;

  Part router_;
  std::vector<Part>
      inner_;  // each expert's gate above its up; or the gates and the ups, if their formats differ
  Part down_;
  const Vector* scales_;
  int count_;
  int chosen_;
  bool renormalize_;
  Activation activation_;
  float limit_;
};

}  // namespace ingot::mlx_device
