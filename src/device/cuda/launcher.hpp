#pragma once

#include <optional>

#include "device/cuda/blas.hpp"
#include "device/cuda/step_input.hpp"

namespace ingot::cuda {

/// Puts the kernels of a program's steps on a queue.
class Launcher {
 public:
  Launcher(const Program& program, const Queue& queue);

  /// The decoder, the head and the sampler.
  void launch(const StepInput& input);

 private:
  void launch(const EmbedStep& step, const StepInput& input, int rows) const;
  void launch(const RowStep& step, const StepInput& input, int rows) const;
  void launch(const Product& product, const StepInput& input, int rows);
  void launch(const Attention& attention, const StepInput& input, int rows) const;
  void launch(const Gate& gate, const StepInput& input, int rows) const;
  void launch(const Experts& experts, const StepInput& input, int rows) const;
  void launch(const Delta& delta, const StepInput& input, int rows) const;
  void multiply_large(const Product& product, int rows, void* output, bool wide);

  const Program& program_;
  Queue queue_;
  std::optional<Blas> blas_;
};

}  // namespace ingot::cuda
