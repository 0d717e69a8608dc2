#include "device/cuda/blas.hpp"

#include <cublasLt.h>
#include <dlfcn.h>

#include <map>
#include <tuple>

#include "base/fail.hpp"

namespace ingot::cuda {
namespace {

void* open_library() {
  const std::string name = fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR);
  void* library = dlopen(name.c_str(), RTLD_LAZY);
  return library != nullptr ? library : dlopen(("/usr/local/cuda/lib64/" + name).c_str(), RTLD_LAZY);
}

void* library() {
  static void* const handle = open_library();
  return handle;
}

void* symbol(const char* name) {
  void* address = dlsym(library(), name);
  if (address == nullptr) fail(ErrorCode::device, "cuBLASLt lacks {}", name);
  return address;
}

#define INGOT_FUNCTION(name)                                                        \
  [] {                                                                              \
    static const auto address = reinterpret_cast<decltype(&(name))>(symbol(#name)); \
    return address;                                                                 \
  }()

#define INGOT_CALL(name, ...) check_status(INGOT_FUNCTION(name)(__VA_ARGS__), #name)

void check_status(cublasStatus_t status, const char* function) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    fail(ErrorCode::device, "{} failed: {}", function, INGOT_FUNCTION(cublasLtGetStatusString)(status));
  }
}

/// cuBLASLt is column-major, so it computes output^T = weights * input^T.
struct Recipe {
  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t weights{};
  cublasLtMatrixLayoutOpaque_t input{};
  cublasLtMatrixLayoutOpaque_t output{};
  cublasLtMatmulAlgo_t algorithm{};
};

}  // namespace

struct Blas::State {
  cublasLtHandle_t handle = nullptr;
  std::byte* workspace = nullptr;
  size_t workspace_bytes = 0;
  std::map<std::tuple<int, int, int, int, bool, bool>, Recipe> recipes;

  Recipe choose(const BlasShape& shape) const {
    Recipe recipe;
    const cublasOperation_t transposed = CUBLAS_OP_T;
    INGOT_CALL(cublasLtMatmulDescInit_internal, &recipe.operation, sizeof recipe.operation,
               CUBLAS_COMPUTE_32F, CUDA_R_32F);
    INGOT_CALL(cublasLtMatmulDescSetAttribute, &recipe.operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed,
               sizeof transposed);
    const auto describe = [](cublasLtMatrixLayoutOpaque_t& layout, cudaDataType type, int inner, int outer,
                             int stride) {
      INGOT_CALL(cublasLtMatrixLayoutInit_internal, &layout, sizeof layout, type, inner, outer, stride);
    };
    const cudaDataType operands = shape.fp8 ? CUDA_R_8F_E4M3 : CUDA_R_16BF;
    describe(recipe.weights, operands, shape.columns, shape.outputs, shape.columns);
    describe(recipe.input, operands, shape.columns, shape.rows, shape.columns);
    describe(recipe.output, shape.f32 ? CUDA_R_32F : CUDA_R_16BF, shape.outputs, shape.rows,
             shape.output_stride);

    cublasLtMatmulPreferenceOpaque_t preference{};
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
      INGOT_CALL(cublasLtMatmulPreferenceSetAttribute, &preference, attribute, &value, sizeof value);
    };
    INGOT_CALL(cublasLtMatmulPreferenceInit_internal, &preference, sizeof preference);
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{workspace_bytes});
    // Split sums are added up in f32, and a piece of an output starts at a multiple of the padding.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32_t{kPadding * sizeof(Bf16)});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32_t{kPadding * sizeof(Bf16)});
    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    INGOT_CALL(cublasLtMatmulAlgoGetHeuristic, handle, &recipe.operation, &recipe.weights, &recipe.input,
               &recipe.output, &recipe.output, &preference, 1, &best, &found);
    if (found == 0) {
      fail(ErrorCode::device, "cuBLASLt has no kernel for a {} x {} x {} matmul", shape.rows, shape.outputs,
           shape.columns);
    }
    recipe.algorithm = best.algo;
    return recipe;
  }
};

bool Blas::available() {
  return library() != nullptr;
}

Blas::Blas(std::byte* workspace, int64_t workspace_bytes) : state_(std::make_unique<State>()) {
  state_->workspace = workspace;
  state_->workspace_bytes = workspace_bytes;
  INGOT_CALL(cublasLtCreate, &state_->handle);
}

Blas::~Blas() {
  INGOT_FUNCTION(cublasLtDestroy)(state_->handle);
}

void Blas::multiply(const Queue& queue, const BlasShape& shape, const void* input, const void* weights,
                    void* output) {
  const std::tuple key{shape.rows, shape.outputs, shape.columns, shape.output_stride, shape.f32, shape.fp8};
  auto entry = state_->recipes.find(key);
  if (entry == state_->recipes.end()) entry = state_->recipes.emplace(key, state_->choose(shape)).first;
  Recipe& recipe = entry->second;
  const float one = 1;
  const float zero = 0;
  INGOT_CALL(cublasLtMatmul, state_->handle, &recipe.operation, &one, weights, &recipe.weights, input,
             &recipe.input, &zero, output, &recipe.output, output, &recipe.output, &recipe.algorithm,
             state_->workspace, state_->workspace_bytes, queue.stream);
}

}  // namespace ingot::cuda
