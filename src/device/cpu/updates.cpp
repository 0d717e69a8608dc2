#include "device/cpu/updates.hpp"

#include <array>

namespace ingot::cpu {
namespace {

/// Whole tiles of every instruction set.
constexpr int kUpdateTaskRows = 12;

Activations activations_of(const float* first_row, int64_t stride, int rows) {
  return {reinterpret_cast<const std::byte*>(first_row), 4 * stride, rows};
}

}  // namespace

UpdateRunner::UpdateRunner(const Program& program, const std::vector<Stack>& matrices, int rows, int threads,
                           Arena& arena) {
  int columns = 0;
  for (const Routine* routine : {&program.decoder, &program.head}) {
    for (const Step& step : routine->steps) {
      const auto* linear = std::get_if<step::Linear>(&step.work);
      if (linear == nullptr) continue;
      for (const int down : linear->downs) {
        if (down == kNoMatrix) continue;
        columns = std::max(columns, matrices[down].weight->columns());
        values_.width = std::max(values_.width, round_up(matrices[down].rows(), kPanelWidth));
      }
    }
  }
  if (columns == 0) return;
  values_.data = arena.take<float>(rows * values_.stride());
  for (int thread = 0; thread < threads; ++thread)
    inputs_.push_back(arena.take<float>(kUpdateTaskRows * Rows::stride_for(columns)));
}

bool UpdateRunner::reduce(const Context& context, const step::Linear& linear, Rows x) {
  if (linear.downs.empty()) return false;
  tasks_.clear();
  for (const auto& [adapter, first, count] : sorted_.groups) {
    if (linear.downs[adapter] == kNoMatrix) continue;
    for (int row = 0; row < count; row += kUpdateTaskRows) {
      for (int panel = 0; panel < context.matrices[linear.downs[adapter]].panels(); ++panel)
        tasks_.push_back(
            {AdapterRows::Group{adapter, first + row, std::min(kUpdateTaskRows, count - row)}, panel});
    }
  }
  if (tasks_.empty()) return false;
  context.pool.run(static_cast<int>(tasks_.size()), [&](int index, int thread) {
    const auto& [rows, panel] = tasks_[index];
    const Rows inputs{inputs_[thread], rows.count, x.width};
    for (int row = 0; row < rows.count; ++row)
      context.normalize(linear.norm, x[sorted_.rows[rows.first + row]], x.width, inputs[row]);
    std::array<std::array<float, kPanelWidth>, kUpdateTaskRows> sums;
    context.kernels.multiply(context.matrices[linear.downs[rows.adapter]].panel(panel),
                             activations_of(inputs.data, inputs.stride(), rows.count), nullptr,
                             sums[0].data());
    for (int row = 0; row < rows.count; ++row)
      std::ranges::copy(sums[row], values_[rows.first + row] + int64_t{panel} * kPanelWidth);
  });
  return true;
}

void UpdateRunner::expand(const Context& context, const Part& part, int panel, float* sums) const {
  for (const auto& [adapter, first, count] : sorted_.groups) {
    const Update& update = part.updates[adapter];
    if (update.up == kNoMatrix) continue;
    context.kernels.add_product(context.matrices[update.up].panel(panel),
                                activations_of(values_[first] + update.first, values_.stride(), count),
                                &sorted_.rows[first], sums);
  }
}

}  // namespace ingot::cpu
