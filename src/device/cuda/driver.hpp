// Owners for the CUDA runtime's handles.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

namespace ingot::cuda {

constexpr int kMostDevices = 64;

/// Throws if `status` is a failure. `action` completes "failed to ...".
void check(cudaError_t status, const char* action);

struct Release {
  void operator()(cudaStream_t stream) const { cudaStreamDestroy(stream); }
  void operator()(cudaEvent_t event) const { cudaEventDestroy(event); }
  void operator()(cudaGraph_t graph) const { cudaGraphDestroy(graph); }
  void operator()(cudaGraphExec_t graph) const { cudaGraphExecDestroy(graph); }
};

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release>;

Owned<cudaStream_t> make_stream();
Owned<cudaEvent_t> make_event(unsigned flags = cudaEventDisableTiming);

/// A function of the driver's own API. The runtime finds it, so that nothing links to the driver's library.
void* driver_function(const char* name);

int current_device();
/// For a thread that ingot owns.
void select_device(int device);

/// Selects a GPU on a caller's thread, and gives that thread its own context back at the end.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  CUcontext previous_ = nullptr;
  decltype(&cuCtxSetCurrent) restore_;
};

/// Zeroed memory, on the device or pinned on the host, where kernels can reach it too.
class Buffer {
 public:
  Buffer() = default;
  static Buffer on_device(int64_t bytes);
  static Buffer on_host(int64_t bytes);

  template <class T = std::byte>
  T* data() const {
    return static_cast<T*>(data_.get());
  }
  int64_t bytes() const { return bytes_; }

 private:
  Buffer(void* data, cudaError_t (*release)(void*), int64_t bytes) : data_(data, release), bytes_(bytes) {}

  std::unique_ptr<void, cudaError_t (*)(void*)> data_{nullptr, nullptr};
  int64_t bytes_ = 0;
};

/// Returns once the bytes have arrived.
void copy_to_device(void* to, const void* from, size_t bytes);

/// Where kernels are launched, and what their launchers must know of the GPU.
struct Queue {
  cudaStream_t stream = nullptr;
  int device = 0;
  int multiprocessors = 0;
  int shared_bytes = 0;  // the most that one block may have
  bool fp8 = false;      // it has FP8 tensor cores
  bool wgmma = false;    // the kernels that it runs were compiled for sm_90a

  /// On this thread's current device.
  static Queue on(cudaStream_t stream);
};

/// The fewest seconds that the GPU took over what `launch` puts on the queue.
double shortest_time(const Queue& queue, int repeats, const std::function<void()>& launch);

/// A graph of what `launch` puts on the queue, which does not run now.
Owned<cudaGraphExec_t> capture(const Queue& queue, const std::function<void()>& launch);

/// Lets a kernel use all shared memory, and tells whether it was compiled to overlap its predecessor.
bool prepare_kernel(const void* kernel, const Queue& queue);

}  // namespace ingot::cuda
