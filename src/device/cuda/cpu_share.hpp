#pragma once

#include <optional>

#include "device/cuda/expert_fetcher.hpp"
#include "device/cuda/expert_service.hpp"

namespace ingot::cuda {

/// The experts that a plan places on the CPU, and the two ways in which a step uses them.
struct CpuShare {
  /// The plan has some.
  CpuShare(const Plan& plan, const Program& program, int threads, const Monitor& monitor);

  /// Of the host's memory. It is 0 if the plan has none.
  static int64_t bytes_for(const Plan& plan, const Program& program, int threads);

  cpu::GuestExperts experts;
  ExpertService service;
  std::optional<ExpertFetcher> fetcher;  // if any step is large enough
};

}  // namespace ingot::cuda
