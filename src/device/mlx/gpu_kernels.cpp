#include "device/mlx/gpu_kernels.hpp"

#include <mlx/backend/cuda/cuda.h>
#include <mlx/fast.h>

namespace ingot::mlx_device {
namespace {

constexpr int kBlockThreads = 128;

using Constants = std::vector<std::pair<std::string, mx::fast::TemplateArg>>;

/// `call` is the kernel's body, where `index` is the thread's number.
mx::fast::CustomKernelFunction make_kernel(const std::string& name, const std::vector<std::string>& inputs,
                                           const std::string& call) {
  if (mx::cu::is_available()) {
    return mx::fast::cuda_kernel(name, inputs, {"output"},
                                 "const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;\n" + call,
                                 std::string(kCudaSource) + kPagedAttentionSource);
  }
  return mx::fast::metal_kernel(name, inputs, {"output"},
                                "const unsigned index = thread_position_in_grid.x;\n" + call,
                                std::string(kMetalSource) + kPagedAttentionSource);
}

mx::array launch(const mx::fast::CustomKernelFunction& kernel, const Constants& constants,
                 const Arrays& inputs, const mx::Shape& shape, mx::Dtype type, int threads) {
  return kernel(inputs, {shape}, {type}, {round_up(threads, kBlockThreads), 1, 1}, {kBlockThreads, 1, 1},
                constants, std::nullopt, /*verbose=*/false, {})
      .front();
}

/// MLX names a kernel after its constants, so those include the type of every input that may vary.
class GpuKernels final : public PagedKernels {
 public:
  mx::array attend(const PagedShape& shape, const Arrays& inputs, float scale, const mx::Shape& results,
                   int threads) override {
    auto known = scales_.find(scale);
    if (known == scales_.end()) known = scales_.emplace(scale, mx::array({scale})).first;
    Arrays all = inputs;
    all.push_back(known->second);
    const Constants constants{{"T", inputs[0].dtype()}, {"Entry", inputs[1].dtype()},
                              {"HEADS", shape.heads},   {"KV_HEADS", shape.kv_heads},
                              {"SIZE", shape.size},     {"BLOCK", shape.block()}};
    return launch(attend_, constants, all, results, mx::float32, threads);
  }

  mx::array merge(const PagedShape& shape, const mx::array& results, const mx::array& table,
                  const std::optional<mx::array>& sinks, mx::Dtype type) override {
    const mx::array given = sinks.value_or(results);
    const Constants constants{{"T", type},
                              {"Sink", given.dtype()},
                              {"HAS_SINKS", sinks.has_value()},
                              {"HEADS", shape.heads},
                              {"SIZE", shape.size}};
    const int rows = results.shape(0);
    const int width = shape.heads * shape.size;
    return launch(merge_, constants, {results, table, given}, {rows, width}, type, rows * width);
  }

 private:
  mx::fast::CustomKernelFunction attend_ =
      make_kernel("ingot_paged_attend", {"queries", "entries", "scales", "table", "scale"},
                  "paged::attend<SIZE, BLOCK>(index, HEADS, KV_HEADS, queries, entries, scales, table, "
                  "scale[0], output);");
  mx::fast::CustomKernelFunction merge_ =
      make_kernel("ingot_paged_merge", {"results", "table", "sinks"},
                  "paged::merge<HAS_SINKS>(index, HEADS, SIZE, results, table, sinks, output);");
  std::map<float, mx::array> scales_;  // so that no layer uploads one in each step
};

}  // namespace

std::shared_ptr<PagedKernels> gpu_paged_kernels() {
  return on_gpu() ? std::make_shared<GpuKernels>() : nullptr;
}

}  // namespace ingot::mlx_device
