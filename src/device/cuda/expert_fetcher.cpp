#include "device/cuda/expert_fetcher.hpp"

#include "device/cuda/kernels/exchange.hpp"

namespace ingot::cuda {
namespace {

constexpr const char* kFetching = "fetch experts from the host";

}  // namespace

ExpertFetcher::ExpertFetcher(const Program& program, const cpu::GuestExperts& experts)
    : program_(program), experts_(experts) {
  const std::span<std::byte> memory = experts.memory();
  // Some systems pin only so much. The driver then copies through buffers of its own, more slowly.
  is_pinned_ = cudaHostRegister(memory.data(), memory.size(), cudaHostRegisterDefault) == cudaSuccess;
  if (!is_pinned_) cudaGetLastError();
}

ExpertFetcher::~ExpertFetcher() {
  for (const Lane& lane : lanes_) cudaStreamSynchronize(lane.stream.get());
  if (is_pinned_) cudaHostUnregister(experts_.memory().data());
}

void ExpertFetcher::fetch(const Queue& queue, int layer) const {
  const CpuLayer& target = program_.cpu_layers[layer];
  await(queue);  // A step that failed may have left one under way.
  check(cudaMemsetAsync(program_.fetched, 0, target.bytes(), queue.stream), kFetching);
  check(cudaEventRecord(vacant_.get(), queue.stream), kFetching);
  for (const Lane& lane : lanes_) check(cudaStreamWaitEvent(lane.stream.get(), vacant_.get()), kFetching);

  const std::array<Matrix, 2> matrices = target.matrices_at(program_.fetched);
  const std::vector<const cpu::PackedMatrix*> sources = experts_.matrices_of(layer);
  int pieces = 0;
  for (size_t part = 0; part < sources.size(); ++part) {
    const cpu::PackedMatrix& source = *sources[part];
    const auto most = static_cast<int>(program_.piece_bytes / source.matrix_bytes());
    for (int first = 0; first < target.experts; first += most) {
      const int lane = pieces++ % kFetchLanes;
      Queue own = queue;
      own.stream = lanes_[lane].stream.get();
      std::byte* piece = program_.pieces + lane * program_.piece_bytes;
      const int count = std::min(most, target.experts - first);
      check(cudaMemcpyAsync(piece, source.panel(first * source.panels()).data, count * source.matrix_bytes(),
                            cudaMemcpyHostToDevice, own.stream),
            kFetching);
      repack_experts(own, {piece, source.layout(), first, count, source.rows(), source.columns()},
                     matrices[part + 1 < sources.size() ? 0 : 1], target.placements[part]);
    }
  }
  for (const Lane& lane : lanes_) check(cudaEventRecord(lane.done.get(), lane.stream.get()), kFetching);
}

void ExpertFetcher::await(const Queue& queue) const {
  for (const Lane& lane : lanes_) check(cudaStreamWaitEvent(queue.stream, lane.done.get()), kFetching);
}

}  // namespace ingot::cuda
