#pragma once

#include <vector>

#include "base/system.hpp"
#include "plan/device.hpp"

namespace ingot::cpu {

/// The state of every recurrent layer. All layers of a slot lie together, so it takes memory only
/// once it is used. `kFreshState` is one more slot, which is never written.
class StateSlots {
 public:
  StateSlots(const Plan& plan, int slots);

  static int64_t slot_bytes(const Plan& plan);

  std::byte* start(StateId slot) const { return memory_.data() + (slot - kFreshState) * slot_bytes_; }
  /// The matrix of a head, laid out as `DeltaRun` says.
  float* head(int layer, StateId slot, int index) const;
  /// The last inputs of the convolution, [history_rows][channels].
  float* history(int layer, StateId slot) const;

 private:
  std::vector<RecurrentState> layers_;
  std::vector<int64_t> offsets_;  // of each layer in a slot, in floats
  int64_t slot_bytes_;
  LazyMemory memory_;
};

}  // namespace ingot::cpu
