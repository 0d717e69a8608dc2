#include "device/cuda/graph_cache.hpp"

#include <algorithm>

namespace ingot::cuda {

void GraphCache::launch(const Queue& queue, const std::vector<int>& shape, int patience,
                        const std::function<void()>& launch) {
  constexpr size_t kMostShapes = 32;
  auto entry = std::ranges::find(entries_, shape, &Entry::shape);
  if (entry == entries_.end()) entry = entries_.insert(entries_.begin(), {shape});
  entries_.splice(entries_.begin(), entries_, entry);
  if (entries_.size() > kMostShapes) entries_.pop_back();
  if (!entry->graph) {
    if (entry->launches++ < patience) return launch();
    entry->graph = capture(queue, launch);
  }
  check(cudaGraphLaunch(entry->graph.get(), queue.stream), "launch a step");
}

}  // namespace ingot::cuda
