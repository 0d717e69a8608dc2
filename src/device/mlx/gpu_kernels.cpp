#include "device/mlx/gpu_kernels.hpp"

#include <mlx/fast.h>

#include <numeric>

namespace ingot::mlx_device {
namespace {

constexpr int kBlockThreads = 128;

using Constants = std::vector<std::pair<std::string, mx::fast::TemplateArg>>;

/// `call` is the kernel's body, where `index` is the thread's number.
mx::fast::CustomKernelFunction make_kernel(const std::string& name, const std::vector<std::string>& inputs,
                                           const std::string& call,
                                           const char* source = kPagedAttentionSource,
                                           const std::vector<std::string>& outputs = {"output"}) {
  if (on_cuda()) {
    return mx::fast::cuda_kernel(name, inputs, outputs,
                                 "const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;\n" + call,
                                 std::string(kCudaSource) + source);
  }
  return mx::fast::metal_kernel(name, inputs, outputs,
                                "const unsigned index = thread_position_in_grid.x;\n" + call,
                                std::string(kMetalSource) + source);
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
  Arrays prepare(const PagedShape& shape, const Arrays& inputs, mx::Dtype type) override {
    const int rows = inputs[0].shape(0);
    const int warps = shape.heads + shape.kv_heads;  // of a row; the blocks hold no others
    const Constants constants{{"In", inputs[0].dtype()}, {"T", type}, {"SIZE", shape.size}};
    return prepare_(inputs, shape.prepared(rows), {type, type}, {32 * warps * rows, 1, 1},
                    {std::gcd(32 * warps, kBlockThreads), 1, 1}, constants, std::nullopt, /*verbose=*/false,
                    {});
  }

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
  mx::fast::CustomKernelFunction prepare_ =
      make_kernel("ingot_prepare_heads", {"rows", "times", "settings"},
                  "heads::prepare<SIZE>(index, rows, times, settings, queries, entries);", kHeadsSource,
                  {"queries", "entries"});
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
