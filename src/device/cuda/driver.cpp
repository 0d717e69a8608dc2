#include "device/cuda/driver.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "base/fail.hpp"
#include "device/cuda/kernels/probe.hpp"

namespace ingot::cuda {
namespace {

void check_allocation(cudaError_t status, int64_t bytes, const char* where) {
  if (status != cudaSuccess)
    check(status, fmt::format("allocate {} of {} memory", format_bytes(bytes), where).c_str());
}

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  const bool is_full = status == cudaErrorMemoryAllocation;
  if (is_full) cudaGetLastError();  // The context is unharmed.
  fail(is_full ? ErrorCode::out_of_memory : ErrorCode::device, "CUDA failed to {}: {}", action,
       cudaGetErrorString(status));
}

Owned<cudaStream_t> make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return Owned<cudaStream_t>(stream);
}

Owned<cudaEvent_t> make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "create an event");
  return Owned<cudaEvent_t>(event);
}

void* driver_function(const char* name) {
  void* address = nullptr;
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion(name, &address, 12000, cudaEnableDefault), "query the driver");
#else
  check(cudaGetDriverEntryPoint(name, &address, cudaEnableDefault), "query the driver");
#endif
  if (address == nullptr) fail(ErrorCode::device, "the CUDA driver lacks {}", name);
  return address;
}

int current_device() {
  int device = 0;
  check(cudaGetDevice(&device), "find the current GPU");
  return device;
}

void select_device(int device) {
  check(cudaSetDevice(device), "select the GPU");
}

// Selecting the previous device again would start a context on it, which takes memory there.
DeviceScope::DeviceScope(int device)
    : restore_(reinterpret_cast<decltype(restore_)>(driver_function("cuCtxSetCurrent"))) {
  reinterpret_cast<decltype(&cuCtxGetCurrent)>(driver_function("cuCtxGetCurrent"))(&previous_);
  select_device(device);
}

DeviceScope::~DeviceScope() {
  restore_(previous_);
}

Buffer Buffer::on_device(int64_t bytes) {
  void* data = nullptr;
  check_allocation(cudaMalloc(&data, std::max<int64_t>(bytes, 1)), bytes, "GPU");
  Buffer buffer(data, cudaFree, bytes);
  check(cudaMemsetAsync(data, 0, bytes, cudaStreamPerThread), "clear memory");
  check(cudaStreamSynchronize(cudaStreamPerThread), "clear memory");
  return buffer;
}

Buffer Buffer::on_host(int64_t bytes) {
  void* data = nullptr;
  check_allocation(cudaHostAlloc(&data, std::max<int64_t>(bytes, 1), cudaHostAllocMapped), bytes, "pinned");
  std::memset(data, 0, bytes);
  return {data, cudaFreeHost, bytes};
}

void copy_to_device(void* to, const void* from, size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, cudaStreamPerThread), "copy to the GPU");
  check(cudaStreamSynchronize(cudaStreamPerThread), "copy to the GPU");
}

Queue Queue::on(cudaStream_t stream) {
  const int device = current_device();
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, device), "query the GPU");
    return value;
  };
  return {.stream = stream,
          .device = device,
          .multiprocessors = attribute(cudaDevAttrMultiProcessorCount),
          .shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
          .fp8 = 10 * attribute(cudaDevAttrComputeCapabilityMajor) +
                     attribute(cudaDevAttrComputeCapabilityMinor) >=
                 89,
          .wgmma = runs_sm90a_code()};
}

double shortest_time(const Queue& queue, int repeats, const std::function<void()>& launch) {
  const auto start = make_event(cudaEventDefault);
  const auto end = make_event(cudaEventDefault);
  float shortest = std::numeric_limits<float>::infinity();
  for (int i = 0; i < repeats; ++i) {
    check(cudaEventRecord(start.get(), queue.stream), "time kernels");
    launch();
    check(cudaEventRecord(end.get(), queue.stream), "time kernels");
    check(cudaEventSynchronize(end.get()), "time kernels");
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "time kernels");
    shortest = std::min(shortest, milliseconds);
  }
  return shortest / 1e3;
}

Owned<cudaGraphExec_t> capture(const Queue& queue, const std::function<void()>& launch) {
  check(cudaStreamBeginCapture(queue.stream, cudaStreamCaptureModeRelaxed), "capture a graph");
  cudaGraph_t captured = nullptr;
  try {
    launch();
  } catch (...) {
    if (cudaStreamEndCapture(queue.stream, &captured) == cudaSuccess) cudaGraphDestroy(captured);
    throw;
  }
  check(cudaStreamEndCapture(queue.stream, &captured), "capture a graph");
  const Owned<cudaGraph_t> graph(captured);
  cudaGraphExec_t instance = nullptr;
  check(cudaGraphInstantiate(&instance, graph.get(), 0), "instantiate a graph");
  return Owned<cudaGraphExec_t>(instance);
}

bool prepare_kernel(const void* kernel, const Queue& queue) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "load a kernel");
  const int dynamic_bytes = queue.shared_bytes - static_cast<int>(attributes.sharedSizeBytes);
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, dynamic_bytes),
        "configure a kernel");
  // Kernels share a multiprocessor only if they agree on its split between shared memory and L1.
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                             cudaSharedmemCarveoutMaxShared),
        "configure a kernel");
  return attributes.ptxVersion >= 90;
}

}  // namespace ingot::cuda
