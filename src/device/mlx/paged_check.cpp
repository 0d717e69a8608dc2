#include "device/mlx/paged_check.hpp"

#include <mlx/random.h>
#include <mlx/transforms.h>

#include <cmath>

#include "checkpoint/random_weight.hpp"
#include "device/mlx/heads.hpp"
#include "device/mlx/program.hpp"

namespace ingot::mlx_device {
namespace {

/// Of a row's length. Both sides round to 16 bits, and MLX's may round its scores too.
constexpr float kMostError = 0.03F;

struct Case {
  PagedShape shape;
  FloatType activations = FloatType::bf16;
  FloatType cache = FloatType::bf16;
  bool int8 = false;
  bool sinks = false;

  std::string name() const {
    return fmt::format("{} heads of {} on {}{}, in {} with a cache in {}", shape.heads, shape.size,
                       shape.kv_heads, sinks ? " with sinks" : "", name_of(activations),
                       int8 ? "int8" : name_of(cache));
  }
};

/// Three sequences on scattered pages: one row, three rows across the edge of a page, and a first token. The
/// window starts inside a page.
mx::array run_case(const Case& one, std::shared_ptr<PagedKernels> kernels) {
  const int heads = one.shape.heads;
  const int kv_heads = one.shape.kv_heads;
  const int size = one.shape.size;
  const Plan plan{.groups = {{.window = 70}}, .caches = {{0, kv_heads, size}}};
  const CompileOptions options{{256, 3, 3}, 128, one.int8};
  Caches caches(plan, options, {9}, dtype_of(one.cache), std::move(kernels));
  const auto vector = [&](const char* name) {
    return random_weight(name, 1, size, {FloatType::f32}, {.mean = 1, .spread = 0.3F});
  };
  const op::Attention op{.heads = heads,
                         .query_norm = RmsNorm{vector("query"), 1e-6F},
                         .key_norm = RmsNorm{vector("key"), 1e-6F}};
  Rope rope{.magnitude = 1.1F};
  for (int pair = 0; pair < size * 3 / 8; ++pair)
    rope.frequencies.push_back(std::exp(-0.1F * static_cast<float>(pair)));
  Weights weights(one.activations, one.cache);
  const Heads prepare(op, plan.caches[0], rope, weights);
  weights.load(1, {});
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
    const auto [queries, entries] =
        prepare(noise({static_cast<int>(positions.size()), (heads + 2 * kv_heads) * size}), Places(segments),
                caches.kernels());
    caches.store(step, 0, entries.value());
    mx::eval(step.written[0]);
    return std::pair(step, queries.value());
  };
  const auto segment = [](int position, int length, const std::vector<PageId>& pages) {
    return Segment{.position = position, .length = length, .pages = {pages}};
  };

  store({segment(0, 110, {7, 2, 5, 1}), segment(0, 30, {4})});
  const auto [step, queries] =
      store({segment(110, 1, {7, 2, 5, 1}), segment(0, 1, {6}), segment(30, 3, {4, 3})});
  const Scoring scoring{0.7F / std::sqrt(static_cast<float>(size)),
                        one.sinks ? std::optional(noise({heads})) : std::nullopt};
  mx::array result = mx::astype(caches.attend(step, 0, queries, scoring, false), mx::float32);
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
    if (attention->heads == 0) continue;
    const KvCache& cache = plan.caches[attention->cache];
    if (cache.latent > 0) return "the paged kernel does not read a latent cache";
    const Case one{{attention->heads, cache.kv_heads, cache.head_size},
                   activation_type(plan),
                   cache_type(plan),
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
