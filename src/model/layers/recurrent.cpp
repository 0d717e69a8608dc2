#include "model/layers/recurrent.hpp"

#include <algorithm>

namespace ingot {
namespace {

/// Mamba's channels are [values | keys | queries], and the op's are the other way round.
WeightPtr queries_first(const WeightPtr& weight, const DeltaShape& shape) {
  if (!weight) return nullptr;
  return computed(weight->name(), weight->rows(), weight->columns(), weight->format().type, [weight, shape] {
    std::vector<float> values = read_floats(*weight);
    const auto keys = std::ssize(values) / shape.channels() * shape.key_heads * shape.key_size;
    std::rotate(values.begin(), values.end() - 2 * keys, values.end());
    std::swap_ranges(values.begin(), values.begin() + keys, values.begin() + keys);
    return values;
  });
}

}  // namespace

Convolution bind_causal_convolution(Binder& binder, const std::string& module, int channels, int taps,
                                    bool bias) {
  const std::string name = module + ".weight";
  const Shape published{channels, 1, taps};
  const Shape converted{channels, taps, 1};
  const WeightPtr stored = binder.has(name, converted)
                               ? binder.vector(name, converted, 1.0F / static_cast<float>(taps))
                               : binder.adopt_vector(name, converted, binder.stored_vector(name, published));
  return {computed(stored->name(), channels, taps, stored->format().type,
                   [stored] { return read_floats(*stored); }),
          bias ? binder.vector(module + ".bias", {channels}, 0) : nullptr};
}

MambaMixer bind_mamba(const Decoder& decoder, const Site& site, const std::string& module,
                      const DeltaShape& shape, bool convolution_bias, bool bias) {
  Binder& binder = decoder.binder;
  const int heads = shape.value_heads;
  const int values = heads * shape.value_size;
  const int keys = shape.key_heads * shape.key_size;
  // Its outputs are [z | values | keys | queries | a].
  const int outputs = values + shape.channels() + heads;
  const Projection all =
      binder.projection(module + ".in_proj", {outputs, decoder.hidden}, {site.norm.weight, bias});
  const auto part = [&](int first, int count) { return select_outputs(all, outputs, first, count); };
  const Convolution stored =
      bind_causal_convolution(binder, module + ".conv1d", shape.channels(), shape.taps, convolution_bias);
  const op::GatedDelta recurrence{
      .shape = shape,
      .convolution = Convolution{queries_first(stored.weights, shape), queries_first(stored.bias, shape)},
      .decay_log = binder.vector(module + ".A_log", {heads}, -2),
      .decay_bias = binder.vector(module + ".dt_bias", {heads}, -2),
      .norm = decoder.norm(module + ".norm", values)};
  return {.inputs = {part(2 * values + keys, keys), part(2 * values, keys), part(values, values),
                     part(0, values), part(outputs - heads, heads)},
          .mamba = op::Mamba{recurrence, binder.vector(module + ".D", {heads}, 1)},
          .output = binder.projection(module + ".out_proj", {decoder.hidden, values},
                                      {.bias = bias, .role = Role::mixer_output})};
}

}  // namespace ingot
