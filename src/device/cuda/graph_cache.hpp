#pragma once

#include <list>
#include <vector>

#include "device/cuda/driver.hpp"

namespace ingot::cuda {

/// CUDA graphs for the shapes of step that came last. A graph takes memory on the host and the GPU that no
/// budget counts, and steps with drafts have thousands of shapes, so it keeps few.
class GraphCache {
 public:
  /// Replays the graph of `shape`, or else calls `launch`. Capturing costs several launches, so it waits
  /// until the shape has come `patience` times before. No earlier graph of this cache may still be running.
  void launch(const Queue& queue, const std::vector<int>& shape, int patience,
              const std::function<void()>& launch);
  void clear() { entries_.clear(); }

 private:
  struct Entry {
    std::vector<int> shape;
    int launches = 0;  // without a graph
    Owned<cudaGraphExec_t> graph;
  };

  std::list<Entry> entries_;  // the latest first
};

}  // namespace ingot::cuda
