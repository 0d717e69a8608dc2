#pragma once

#include "device/mlx/backend.hpp"
#include "plan/ngrams.hpp"

namespace ingot::mlx_device {

/// `op::NgramEmbed`, which runs on the host and keeps its state there. A step's graph is built on results
/// that are still empty, since its tokens may be those that the running step is about to sample.
class Ngrams {
 public:
  struct Lookup {
    /// `op` must outlive it.
    Lookup(const op::NgramEmbed& op, int rows);

    const op::NgramEmbed* embed;
    mx::array result;  // f32
  };

  /// Fills the results. It waits for `last_samples` if the batch takes any, so callers hold no lock.
  void look_up(const Batch& batch, mx::array last_samples, std::vector<Lookup> lookups);
  NgramStates& states() { return states_; }

 private:
  NgramStates states_;
};

}  // namespace ingot::mlx_device
