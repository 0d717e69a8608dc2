#pragma once

#include "device/cpu/chosen_experts.hpp"

namespace ingot::cpu {

/// Runs steps of routed experts: the router, any shared expert, and the chosen ones.
class ExpertsRunner {
 public:
  ExpertsRunner(const Kernels& kernels, const Plan& plan, int rows, int threads, Arena& arena);

  /// `dense` multiplies by the router and the shared expert.
  void run(const Context& context, const LinearRunner& dense, const step::Experts& experts, Rows x,
           Rows router_input, Rows out);

 private:
  ChosenExperts chosen_;
  float* logits_;
  float* merits_;  // scratch for routing
  float* shared_inner_;
};

}  // namespace ingot::cpu
