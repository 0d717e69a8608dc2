#include "device/cuda/cpu_share.hpp"

#include "device/cpu/instruction_sets.hpp"
#include "plan/placement.hpp"

namespace ingot::cuda {

CpuShare::CpuShare(const Plan& plan, const Program& program, int threads, const Monitor& monitor)
    : experts(experts_on_cpu(plan), cpu::usable_kernels().front(), threads, monitor),
      service(experts_on_cpu(plan), experts, program.most_posted_rows) {
  if (program.piece_bytes > 0) fetcher.emplace(program, experts);
}

int64_t CpuShare::bytes_for(const Plan& plan, const Program& program, int threads) {
  const std::vector<const op::Experts*> layers = experts_on_cpu(plan);
  if (layers.empty()) return 0;
  return cpu::GuestExperts::bytes_for(layers, cpu::usable_kernels().front(), threads) +
         ExpertService::bytes_for(layers, program.most_posted_rows);
}

}  // namespace ingot::cuda
