#pragma once

#include <functional>

#include "device/mlx/caches.hpp"
#include "device/mlx/recurrence.hpp"

namespace ingot::mlx_device {

/// The type of a plan's activations: that of its embedding table.
FloatType activation_type(const Plan& plan);

/// What the ops of a step share.
struct StepInputs {
  mx::array tokens;     // [rows]
  mx::array positions;  // [rows]
  const Caches& caches;
  Caches::Step& cache_step;
  States::Step& state_step;
};

/// One graph of a plan, as functions that add its ops to a lazy MLX graph.
class Program {
 public:
  /// It can run once `weights`, which must outlive it, are loaded.
  Program(const Plan& plan, const Graph& graph, Weights& weights);

  /// `first` is value 0, for a graph that starts from one.
  mx::array run(const StepInputs& step, const std::optional<mx::array>& first = std::nullopt) const;

  using Function = std::function<mx::array(const Arrays& inputs, const StepInputs& step)>;

 private:
  struct Instruction {
    Function function;
    std::vector<Value> inputs;
    Value output = 0;
  };

  std::vector<Instruction> instructions_;
  size_t values_;
  Value result_;
};

}  // namespace ingot::mlx_device
