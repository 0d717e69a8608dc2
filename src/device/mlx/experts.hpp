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
  /// What a sigmoid router chooses by.
  mx::array merits_of(const mx::array& scores, const SigmoidScores& rule) const;
  mx::array project(const Part& part, const mx::array& x, const mx::array& experts, bool sorted) const;

  Part router_;
  /// Each expert's gate above its up; or the gates and the ups, if their formats differ; or only the ups.
  std::vector<Part> inner_;
  Part down_;
  const Vector* scales_;
  std::optional<SigmoidScores> sigmoid_;  // without its bias
  const Vector* choice_bias_;
  int count_;
  int chosen_;
  bool renormalize_;
  Activation activation_;
  float limit_;
};

}  // namespace ingot::mlx_device
