#pragma once

#include <array>

#include "device/cpu/guest_experts.hpp"
#include "device/cuda/program.hpp"

namespace ingot::cuda {

/// Copies one layer's experts from the CPU's memory, for a step with so many rows that this is quicker than
/// multiplying there. They travel as the CPU packed them, and are packed anew on arrival, so the host keeps
/// a single copy.
class ExpertFetcher {
 public:
  ExpertFetcher(const Program& program, const cpu::GuestExperts& experts);
  ~ExpertFetcher();
  ExpertFetcher(const ExpertFetcher&) = delete;
  ExpertFetcher& operator=(const ExpertFetcher&) = delete;

  /// It starts once the queue has reached this point, and runs beside what follows there.
  void fetch(const Queue& queue, int layer) const;
  /// Holds the queue until `Program::fetched` is complete.
  void await(const Queue& queue) const;

 private:
  /// Pieces take these in turn, so that one travels while the last is packed.
  struct Lane {
    Owned<cudaStream_t> stream = make_stream();
    Owned<cudaEvent_t> done = make_event();
  };

  const Program& program_;
  const cpu::GuestExperts& experts_;
  std::array<Lane, kFetchLanes> lanes_;
  Owned<cudaEvent_t> vacant_ = make_event();
  bool is_pinned_;
};

}  // namespace ingot::cuda
