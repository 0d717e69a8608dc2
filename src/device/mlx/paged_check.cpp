#include "device/mlx/paged_check.hpp"

#include <mlx/random.h>
#include <mlx/transforms.h>

#include <cmath>

#include "device/mlx/program.hpp"

namespace ingot::mlx_device {
namespace {

/// Of a row's length. Both sides round to 16 bits, and MLX's may round its scores too.
constexpr float kMostError = 0.03F;

struct Case {
  PagedShape shape;
  FloatType activations = FloatType::bf16;
  bool int8 = false;
  bool sinks = false;

  std::string name() const {
    return fmt::format("{} heads of {} on {}{}, in {}{}", shape.heads, shape.size, shape.kv_heads,
                       sinks ? " with sinks" : "", name_of(activations), int8 ? " and int8" : "");
  }
};

/// Three sequences on scattered pages: one row, three rows across the edge of a page, and a first token. The
/// window starts inside a page.
mx::array run_case(const Case& one, std::shared_ptr<PagedKernels> kernels) {
  const auto [heads, kv_heads, size] = one.shape;
  const Plan plan{.groups = {{.window = 70}}, .caches = {{0, kv_heads, size}}};
  const CompileOptions options{{256, 3, 3}, 128, one.int8};
  Caches caches(plan, options, {9}, Caches::type_for(one.activations), std::move(kernels));
  uint64_t seed = 0;
  const auto noise = [&](const mx::Shape& shape) {
    return mx::astype(mx::random::normal(shape, mx::float32, mx::random::key(seed++)),
                      dtype_of(one.activations));
  };
  const auto store = [&](const std::vector<Segment>& segments) {
    Batch batch{.segments = segments};
    std::vector<int32_t> positions;
    for (const Segment& segment : segments) {
      for (int i = 0; i < segment.length; ++i) positions.push_back(segment.position + i);
    }
    batch.tokens.resize(positions.size());
    Caches::Step step = caches.begin(batch, upload(positions));
    const mx::Shape shape{static_cast<int>(positions.size()), kv_heads, size};
    const mx::array keys = noise(shape);
    caches.store(step, 0, keys, noise(shape));
    mx::eval(step.written[0]);
    return step;
  };
  const auto segment = [](int position, int length, const std::vector<PageId>& pages) {
    return Segment{.position = position, .length = length, .pages = {pages}};
  };

  store({segment(0, 110, {7, 2, 5, 1}), segment(0, 30, {4})});
  const Caches::Step step =
      store({segment(110, 1, {7, 2, 5, 1}), segment(0, 1, {6}), segment(30, 3, {4, 3})});
  const Scoring scoring{1 / std::sqrt(static_cast<float>(size)),
                        one.sinks ? std::optional(noise({heads})) : std::nullopt};
  mx::array result = mx::astype(caches.attend(step, 0, noise({5, heads, size}), scoring, false), mx::float32);
  mx::eval(result);
  return result;
}

std::string judge(const Case& one, const std::shared_ptr<PagedKernels>& kernels) {
  if (!PagedRows::serves(one.shape.size))
    return fmt::format("the paged kernel has no heads of {}", one.shape.size);
  const mx::array expected = run_case(one, nullptr);
  try {
    const auto length = [](const mx::array& x) { return mx::sqrt(mx::sum(mx::square(x), 1)); };
    const mx::array errors = length(run_case(one, kernels) - expected) / length(expected);
    if (mx::all(errors <= kMostError).item<bool>()) return {};
    return fmt::format("the paged kernel gave a wrong result for {}", one.name());
  } catch (const std::runtime_error& error) {
    return fmt::format("the paged kernel failed for {}: {}", one.name(), error.what());
  }
}

}  // namespace

std::string check_paged_kernels(const std::shared_ptr<PagedKernels>& kernels, const Plan& plan, bool int8) {
  for (const op::Attention* attention : plan.ops<op::Attention>()) {
    const KvCache& cache = plan.caches[attention->cache];
    const Case one{{attention->heads, cache.kv_heads, cache.head_size},
                   activation_type(plan),
                   int8,
                   attention->sinks != nullptr};
    auto verdict = kernels->verdicts.find(one.name());
    if (verdict == kernels->verdicts.end())
      verdict = kernels->verdicts.emplace(one.name(), judge(one, kernels)).first;
    if (!verdict->second.empty()) return verdict->second;
  }
  return {};
}

}  // namespace ingot::mlx_device
