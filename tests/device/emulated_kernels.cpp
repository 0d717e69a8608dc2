#include "device/emulated_kernels.hpp"

#ifdef INGOT_EMULATES_KERNELS
#include <mlx/transforms.h>
#include <ucontext.h>

#include <array>
#include <cmath>
#include <functional>

namespace ingot::test::emulated {
namespace {

namespace mx = ::mlx::core;

constexpr int kWarp = 32;
/// A GPU launches whole blocks, so some threads have no work.
constexpr int kSpareThreads = 96;

/// The one warp that is running.
struct {
  std::array<ucontext_t, kWarp + 1> contexts;  // the last is the caller's
  std::array<std::array<char, 1 << 16>, kWarp> stacks;
  std::array<std::array<float, kWarp>, 2>
      offered;  // a lane offers its next before the others have read its last
  std::array<int, kWarp> exchanges;
  int lane;
  std::function<void(int lane)> body;
} running;

void run_warp(const std::function<void(int lane)>& body) {
  running.body = body;
  running.exchanges = {};
  running.lane = 0;
  for (int lane = 0; lane < kWarp; ++lane) {
    ucontext_t& context = running.contexts[lane];
    getcontext(&context);
    context.uc_stack.ss_sp = running.stacks[lane].data();
    context.uc_stack.ss_size = running.stacks[lane].size();
    context.uc_link = &running.contexts[lane + 1];
    const auto start = [] {
      running.body(running.lane);
      ++running.lane;
    };
    makecontext(&context, +start, 0);
  }
  swapcontext(&running.contexts[kWarp], running.contexts.data());
}

float value_of_lane(float value, int lane) {
  const int own = running.lane;
  auto& offered = running.offered[running.exchanges[own]++ % 2];
  offered[own] = value;
  running.lane = (own + 1) % kWarp;
  swapcontext(&running.contexts[own], &running.contexts[running.lane]);
  return offered.at(lane);
}

float fast_exp(float x) {
  return std::exp(x);
}

float inverse_root(float x) {
  return 1 / std::sqrt(x);
}

float sine(float x) {
  return std::sin(x);
}

float cosine(float x) {
  return std::cos(x);
}

bool is_finite(float x) {
  return std::isfinite(x);
}

float not_a_number() {
  return NAN;
}

#define INGOT_KERNEL inline
#define INGOT_GLOBAL
#define INGOT_UNROLL
#include "device/mlx/kernels/heads.h"
#include "device/mlx/kernels/paged_attention.h"

mx::array computed(const mx::array& x) {
  mx::array result = mx::contiguous(x);
  mx::eval(result);
  return result;
}

/// So that whatever a kernel fails to write is seen.
mx::array not_numbers(const mx::Shape& shape, mx::Dtype type) {
  return computed(mx::full(shape, NAN, type));
}

template <class Work>
void with_type(mx::Dtype type, const Work& work) {
  type == mx::float16 ? work(mx::float16_t()) : work(mx::bfloat16_t());
}

/// Calls `work` with the one of `Choices` that equals `value`, as a constant.
template <int... Choices, class Work>
void with_constant(int value, const Work& work) {
  const bool found = ((value == Choices && (work(std::integral_constant<int, Choices>()), true)) || ...);
  if (!found) fail(ErrorCode::unsupported, "the emulator has no kernel for {}", value);
}

template <class T, class Entry>
void attend(const mlx_device::PagedShape& shape, const mlx_device::Arrays& in, float scale, float* results,
            int threads) {
  const auto* queries = in[0].data<T>();
  const auto* entries = in[1].data<Entry>();
  const auto* scales = in[2].data<T>();
  const int* table = in[3].data<int>();
  decltype(&paged::attend<32, 1, T, Entry>) kernel = nullptr;
  with_constant<32, 64, 96, 128, 256, 512>(shape.size, [&](auto size) {
    with_constant<1, 2, 3, 4>(shape.block(), [&](auto block) {
      constexpr int kSize = decltype(size)::value;
      constexpr int kBlock = decltype(block)::value;
      if constexpr (kBlock == 1 || kSize * kBlock <= 256) kernel = paged::attend<kSize, kBlock, T, Entry>;
    });
  });
  for (int first = 0; first < threads + kSpareThreads; first += kWarp) {
    run_warp([&](int lane) {
      kernel(first + lane, shape.heads, shape.kv_heads, queries, entries, scales, table, scale, results);
    });
  }
}

}  // namespace
}  // namespace ingot::test::emulated

namespace ingot::test {

mlx_device::Arrays EmulatedKernels::prepare(const mlx_device::PagedShape& shape,
                                            const mlx_device::Arrays& inputs, ::mlx::core::Dtype type) {
  const Array rows = emulated::computed(::mlx::core::astype(inputs[0], ::mlx::core::float32));
  const Array times = emulated::computed(inputs[1]);
  mlx_device::Arrays results;
  for (const auto& result : shape.prepared(rows.shape(0)))
    results.push_back(emulated::not_numbers(result, type));
  emulated::with_type(type, [&]<class T>(T /*type*/) {
    decltype(&emulated::heads::prepare<32, float, const int*, T>) kernel = nullptr;
    emulated::with_constant<32, 64, 96, 128, 256, 512>(shape.size, [&](auto size) {
      kernel = emulated::heads::prepare<decltype(size)::value, float, const int*, T>;
    });
    for (int warp = 0; warp < rows.shape(0) * (shape.heads + shape.kv_heads); ++warp) {
      emulated::run_warp([&](int lane) {
        kernel(warp * emulated::kWarp + lane, rows.data<float>(), times.data<int>(), inputs[2].data<float>(),
               results[0].data<T>(), results[1].data<T>());
      });
    }
  });
  return results;
}

EmulatedKernels::Array EmulatedKernels::attend(const mlx_device::PagedShape& shape,
                                               const mlx_device::Arrays& inputs, float scale,
                                               const ::mlx::core::Shape& results, int threads) {
  mlx_device::Arrays in;
  for (const Array& input : inputs) in.push_back(emulated::computed(input));
  Array output = emulated::not_numbers(results, ::mlx::core::float32);
  emulated::with_type(in[0].dtype(), [&]<class T>(T /*type*/) {
    const auto run = in[1].dtype() == in[0].dtype() ? emulated::attend<T, T> : emulated::attend<T, int8_t>;
    run(shape, in, scale, output.data<float>(), threads);
  });
  attended_rows += results[0];
  return output;
}

EmulatedKernels::Array EmulatedKernels::merge(const mlx_device::PagedShape& shape, const Array& results,
                                              const Array& table, const std::optional<Array>& sinks,
                                              ::mlx::core::Dtype type) {
  Array output = emulated::not_numbers({results.shape(0), shape.heads * shape.size}, type);
  const Array given = emulated::computed(::mlx::core::astype(sinks.value_or(results), results.dtype()));
  emulated::with_type(type, [&]<class T>(T /*type*/) {
    const auto kernel = sinks ? emulated::paged::merge<true, const float*, T>
                              : emulated::paged::merge<false, const float*, T>;
    for (unsigned index = 0; index < output.size() + emulated::kSpareThreads; ++index) {
      kernel(index, shape.heads, shape.size, results.data<float>(), table.data<int>(), given.data<float>(),
             output.data<T>());
    }
  });
  return output;
}

}  // namespace ingot::test
#endif
