// Modules that several towers have.
#include <algorithm>

#include "model/towers/towers.hpp"

namespace ingot {

op::LayerNorm bind_layer_norm(Binder& binder, const std::string& module, int width, float epsilon) {
  return {binder.vector(module + ".weight", {width}, 1), binder.vector(module + ".bias", {width}, 0),
          epsilon};
}

WeightPtr bind_convolution(Binder& binder, const std::string& name, int outputs, const Shape& window) {
  Shape published = window;
  published.insert(published.begin(), {outputs, 3});
  Shape converted = window;
  converted.insert(converted.begin(), outputs);
  converted.push_back(3);
  const bool is_converted = binder.has(name, converted);
  const WeightPtr stored = binder.stored_matrix(name, is_converted ? converted : published);
  const auto volume = static_cast<int>(count_values(window));
  const auto colour_last = [=](const float* in, float* out) {
    for (int i = 0; i < 3 * volume; ++i) out[i] = in[is_converted ? i : i % 3 * volume + i / 3];
  };
  return binder.adopt_vector(name, converted,
                             remade_rows(stored, outputs, 3 * volume, stored->format().type, colour_last));
}

op::Locate bind_square_table(Binder& binder, const std::string& module, int side, int width) {
  const int rows = side * side;
  WeightPtr table = binder.projection(module, {rows, width}).weight;
  if (table->format().quantized()) {
    table = remade_rows(table, rows, width, FloatType::f32,
                        [width](const float* in, float* out) { std::copy_n(in, width, out); });
  }
  return {table, side, true};
}

}  // namespace ingot
