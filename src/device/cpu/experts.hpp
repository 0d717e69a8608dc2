#pragma once

#include <vector>

#include "device/cpu/linear.hpp"
#include "device/cpu/routing.hpp"

namespace ingot::cpu {

/// Runs steps of routed experts. Each choice of an expert by a row gets a row of its own, and these are
/// sorted by expert, so that one pass over the chosen matrices serves the whole batch.
class ExpertsRunner {
 public:
  ExpertsRunner(const Plan& plan, int rows, int threads, Arena& arena);

  /// `dense` multiplies by the router and the shared expert.
  void run(const Context& context, const LinearRunner& dense, const step::Experts& experts, Rows x,
           Rows router_input, Rows out);

 private:
  /// The largest of each over a plan.
  struct Sizes;

  ExpertsRunner(const Sizes& sizes, int rows, int threads, Arena& arena);

  void sort_choices(int rows, int chosen, int experts);

  LinearRunner matmuls_;
  float* logits_;
  float* merits_;    // scratch for routing
  Choice* choices_;  // [rows][chosen]
  int* sources_;     // the row of x for each sorted row
  float* inner_;
  float* results_;
  float* shared_inner_;
  std::vector<int> next_rows_;  // of each expert, while sorting
  std::vector<RowGroup> groups_;
};

}  // namespace ingot::cpu
