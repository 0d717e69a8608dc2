#include "model/families/families.hpp"
#include "model/layers/decoder.hpp"

namespace ingot {

ModelSpec mistral(const JsonField& config, Binder& binder) {
  const Traits traits{.default_max_positions = 131072, .default_kv_heads = 8, .window = read_window(config)};
  return dense_model(config, traits, binder);
}

}  // namespace ingot
