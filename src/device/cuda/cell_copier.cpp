#include "device/cuda/cell_copier.hpp"

namespace ingot::cuda {

void CellCopier::save(const CacheCell& cell, std::span<std::byte> bytes) const {
  const char* action = "save a part of the cache";
  for (const std::span<std::byte> layer : layers_of(cell)) {
    check(cudaMemcpyAsync(bytes.data(), layer.data(), layer.size(), cudaMemcpyDefault, queue_.stream),
          action);
    bytes = bytes.subspan(layer.size());
  }
  check(cudaStreamSynchronize(queue_.stream), action);
}

void CellCopier::restore(const CacheCell& cell, std::span<const std::byte> bytes) const {
  const char* action = "restore a part of the cache";
  for (const std::span<std::byte> layer : layers_of(cell)) {
    check(cudaMemcpyAsync(layer.data(), bytes.data(), layer.size(), cudaMemcpyDefault, queue_.stream),
          action);
    bytes = bytes.subspan(layer.size());
  }
  check(cudaStreamSynchronize(queue_.stream), action);
}

std::vector<std::span<std::byte>> CellCopier::layers_of(const CacheCell& cell) const {
  std::vector<std::span<std::byte>> layers;
  if (cell.group != kStateGroup) {
    for (const PagedCache& cache : program_.caches) {
      if (cache.group == cell.group)
        layers.emplace_back(cache.data + cell.id * cache.page_bytes(), cache.page_bytes());
    }
    return layers;
  }
  for (size_t state = 0; state < states_.size(); ++state) {
    const int64_t floats = states_[state].matrix_values() + states_[state].history_values();
    layers.push_back(std::as_writable_bytes(std::span(program_.states[state] + cell.id * floats, floats)));
  }
  for (const NgramTable& table : program_.ngrams) {
    const int state = table.op.state;
    layers[state] = ngrams_.bytes_of(state, states_[state].matrix_values(), cell.id);
  }
  return layers;
}

}  // namespace ingot::cuda
