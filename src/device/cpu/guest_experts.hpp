#pragma once

#include <span>
#include <vector>

#include "device/cpu/chosen_experts.hpp"

namespace ingot::cpu {

/// The routed experts of some layers, for a GPU that runs the rest of their model and chooses among them.
class GuestExperts {
 public:
  using Layers = std::span<const op::Experts* const>;

  /// Reads the weights. The result does not refer to `layers`.
  GuestExperts(Layers layers, const Kernels& kernels, int threads, const Monitor& monitor);

  /// Of its weights and scratch.
  static int64_t bytes_for(Layers layers, const Kernels& kernels, int threads);

  /// Writes each row's weighted sum of its experts, and zeros up to the next row. `choices` is
  /// [rows][chosen]. It allocates nothing.
  void run(int layer, Rows x, const Choice* choices, float* out, int64_t out_stride);

  /// Those of the gate if there is one, and then of up and down.
  std::vector<const PackedMatrix*> matrices_of(int layer) const;
  /// Where all of them lie.
  std::span<std::byte> memory() const { return context_.matrices.memory(); }

 private:
  struct Lowered {
    explicit Lowered(Layers layers);

    ProgramWeights weights;
    std::vector<step::ExpertStacks> stacks;
  };

  GuestExperts(Layers layers, const Lowered& lowered, const Kernels& kernels, int threads,
               const Monitor& monitor);

  ThreadPool pool_;
  std::vector<step::ExpertStacks> stacks_;  // of each layer
  Context context_;
  LazyMemory scratch_;
  Arena arena_{scratch_.data()};
  ChosenExperts chosen_;
};

}  // namespace ingot::cpu
