#pragma once

#include <span>
#include <vector>

#include "device/cuda/program.hpp"
#include "plan/ngrams.hpp"

namespace ingot::cuda {

/// Moves pages and state slots between the GPU and the host, where a cell is its layers one after another.
/// Each call returns once the bytes have arrived.
class CellCopier {
 public:
  CellCopier(const Plan& plan, const Program& program, const Queue& queue, NgramStates& ngrams)
      : states_(plan.states), program_(program), queue_(queue), ngrams_(ngrams) {}

  void save(const CacheCell& cell, std::span<std::byte> bytes) const;
  void restore(const CacheCell& cell, std::span<const std::byte> bytes) const;

 private:
  /// They lie on the GPU, but for the states of n-grams.
  std::vector<std::span<std::byte>> layers_of(const CacheCell& cell) const;

  std::vector<RecurrentState> states_;
  const Program& program_;
  const Queue& queue_;
  NgramStates& ngrams_;
};

}  // namespace ingot::cuda
