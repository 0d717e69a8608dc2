#include "device/mlx/heads.hpp"

#include "checkpoint/views.hpp"
#include "device/mlx/pool.hpp"

namespace ingot::mlx_device {
namespace {

/// The kernel saves launches, which matter little beyond this, and shares no sine between heads.
constexpr int kMostKernelRows = 64;

WeightPtr row_of(const std::vector<float>& values) {
  return computed("heads", 1, static_cast<int>(values.size()), FloatType::f32, [values] { return values; });
}

/// As the kernel describes them.
std::vector<Weights::Piece> settings_of(const op::Attention& op, int stored_heads, int size,
                                        const Rope& rope) {
  const int stride = ((op.gated ? 2 : 1) * op.heads + 2 * stored_heads) * size;
  std::vector<float> fields;
  for (const int field : {op.heads, stored_heads, stride, static_cast<int>(rope.frequencies.size())})
    fields.push_back(static_cast<float>(field));
  fields.push_back(rope.magnitude);
  std::vector<Weights::Piece> pieces(1);
  for (const RmsNorm* norm : {&op.query_norm, &op.key_norm, &op.value_norm}) {
    const bool applies = norm->weight && norm->weight->columns() == size;  // It never meets a latent.
    fields.push_back(applies ? norm->epsilon : -1);
    pieces.push_back({applies ? norm->weight : constant("ones", 1, size, 1), size});
  }
  pieces[0] = {row_of(fields), static_cast<int>(fields.size())};
  if (!rope.frequencies.empty())
    pieces.push_back({row_of(rope.frequencies), static_cast<int>(rope.frequencies.size())});
  return pieces;
}

}  // namespace

Heads::Heads(const op::Attention& op, const KvCache& cache, const Rope& rope, Weights& weights)
    : heads_(op.heads),
      stored_heads_(op.stores ? cache.kv_heads : 0),
      size_(cache.head_size),
      latent_(cache.latent),
      cache_type_(dtype_of(weights.cache())),
      query_norm_(op.query_norm, weights),
      key_norm_(op.key_norm, weights),
      value_norm_(op.value_norm, weights),
      rotate_(rope, cache.head_size),
      settings_(weights.vector(settings_of(op, stored_heads_, size_, rope), FloatType::f32)) {}

Heads::Prepared Heads::operator()(const mx::array& input, const Places& places, PagedKernels* kernels) const {
  if (kernels != nullptr && heads_ > 0 && !places.all && !places.are_long &&
      input.shape(0) <= kMostKernelRows) {
    const Arrays results =
        kernels->prepare({heads_, stored_heads_, size_}, {input, places.times, **settings_}, cache_type_);
    return {results[0], stored_heads_ > 0 ? std::optional(results[1]) : std::nullopt};
  }
  const mx::array all = mx::unflatten(input, 1, {-1, size_});
  Prepared prepared;
  if (heads_ > 0) prepared.queries = rotate_(query_norm_(narrow(all, 1, 0, heads_)), places);
  if (stored_heads_ == 0) return prepared;
  const mx::array keys = rotate_(key_norm_(narrow(all, 1, heads_, stored_heads_)), places);
  if (latent_ == 0) {
    const mx::array values = value_norm_(narrow(all, 1, heads_ + stored_heads_, stored_heads_));
    prepared.entries = Pool::entries_of(keys, values, cache_type_);
    return prepared;
  }
  const Arrays parts = mx::split(keys, mx::Shape{size_ - latent_}, 2);
  prepared.entries =
      Pool::entries_of(mx::concatenate({parts[0], value_norm_(parts[1])}, 2), latent_, cache_type_);
  return prepared;
}

}  // namespace ingot::mlx_device
