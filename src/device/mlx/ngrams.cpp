#include "device/mlx/ngrams.hpp"

#include <algorithm>

#include "device/mlx/memory.hpp"

namespace ingot::mlx_device {

Ngrams::Lookup::Lookup(const op::NgramEmbed& op, int rows)
    : embed(&op),
      result(allocate({rows, static_cast<int>(op.heads.size()) * op.table->columns()}, mx::float32)) {}

void Ngrams::look_up(const Batch& batch, mx::array last_samples, std::vector<Lookup> lookups) {
  const bool follows = !lookups.empty() && std::ranges::count(batch.tokens, kLastSample) > 0;
  if (follows) last_samples.wait();
  for (auto& [embed, result] : lookups) {
    auto* out = result.data<float>();
    for (const int32_t row : states_.advance(*embed, batch, follows ? last_samples.data<Token>() : nullptr)) {
      read_floats(*embed->table, row, 1, out);
      out += embed->table->columns();
    }
  }
}

}  // namespace ingot::mlx_device
