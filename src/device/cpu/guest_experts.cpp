#include "device/cpu/guest_experts.hpp"

namespace ingot::cpu {
namespace {

/// Rows are taken so many at a time.
constexpr int kGuestRows = 512;

int64_t guest_scratch_bytes(GuestExperts::Layers layers, const Kernels& kernels, int threads) {
  Arena counter;
  const ChosenExperts counted(kernels, layers, kGuestRows, threads, counter);
  return counter.bytes();
}

}  // namespace

GuestExperts::Lowered::Lowered(Layers layers) {
  for (const op::Experts* layer : layers) stacks.push_back(lower_stacks(*layer, weights));
}

GuestExperts::GuestExperts(Layers layers, const Kernels& kernels, int threads, const Monitor& monitor)
    : GuestExperts(layers, Lowered(layers), kernels, threads, monitor) {}

GuestExperts::GuestExperts(Layers layers, const Lowered& lowered, const Kernels& kernels, int threads,
                           const Monitor& monitor)
    : pool_(threads),
      stacks_(lowered.stacks),
      context_(kernels, pool_, lowered.weights, monitor),
      scratch_(guest_scratch_bytes(layers, kernels, threads)),
      chosen_(kernels, layers, kGuestRows, threads, arena_) {}

int64_t GuestExperts::bytes_for(Layers layers, const Kernels& kernels, int threads) {
  return Context::bytes_for(Lowered(layers).weights) + guest_scratch_bytes(layers, kernels, threads);
}

void GuestExperts::run(int layer, Rows x, const Choice* choices, float* out, int64_t out_stride) {
  const step::ExpertStacks& stacks = stacks_[layer];
  for (int first = 0; first < x.count; first += kGuestRows) {
    const Rows some{x[first], std::min(kGuestRows, x.count - first), x.width};
    std::copy_n(choices + int64_t{first} * stacks.chosen, some.count * stacks.chosen,
                chosen_.choices_of(stacks, 0).data());
    float* sums = out + first * out_stride;
    std::fill_n(sums, some.count * out_stride, 0.0F);
    chosen_.add(context_, stacks, some, sums, out_stride);
  }
}

std::vector<const PackedMatrix*> GuestExperts::matrices_of(int layer) const {
  const step::ExpertStacks& stacks = stacks_[layer];
  std::vector<const PackedMatrix*> matrices;
  if (stacks.inner.gate) matrices.push_back(&context_.matrices[stacks.inner.gate->matrix]);
  for (const step::Linear* linear : {&stacks.inner, &stacks.down})
    matrices.push_back(&context_.matrices[linear->parts[0].matrix]);
  return matrices;
}

}  // namespace ingot::cpu
