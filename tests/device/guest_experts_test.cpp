// The CPU's half of a model that a GPU shares with it. `ExpertsTest` has the two together.
#include "device/cpu/guest_experts.hpp"

#include <array>
#include <cmath>
#include <numeric>

#include "device/cpu/instruction_sets.hpp"
#include "device/harness.hpp"

namespace ingot::test {
namespace {

/// `weight` times x, for the rows of one expert.
std::vector<float> expert_product(const Weight& weight, int experts, int expert, const float* x) {
  const int rows = weight.rows() / experts;
  std::vector<float> row(weight.columns());
  std::vector<float> product;
  for (int i = 0; i < rows; ++i) {
    read_floats(weight, expert * rows + i, 1, row.data());
    product.push_back(std::inner_product(row.begin(), row.end(), x, 0.0F));
  }
  return product;
}

std::vector<float> weighted_sum(const op::Experts& op, const float* x, std::span<const cpu::Choice> choices) {
  std::vector<float> sum(op.output_width());
  for (const cpu::Choice& choice : choices) {
    std::vector<float> inner = expert_product(*op.up.weight, op.count(), choice.expert, x);
    const std::vector<float> gate = expert_product(*op.gate.weight, op.count(), choice.expert, x);
    for (size_t i = 0; i < inner.size(); ++i) inner[i] *= gate[i] / (1 + std::exp(-gate[i]));
    const std::vector<float> result =
        expert_product(*op.down.weight, op.count(), choice.expert, inner.data());
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += choice.weight * result[i];
  }
  return sum;
}

TEST(GuestExperts, SumsTheGivenChoicesOfEachLayerInAnyNumberOfRows) {
  constexpr int kStride = 320;
  const std::array ops{experts(5, 2, 300, 45), experts(3, 3, 64, 64, kInt4)};
  const std::array layers{ops.data(), &ops[1]};
  cpu::GuestExperts guest(layers, cpu::usable_kernels().front(), 3, {});
  for (const auto& [layer, rows] : {std::pair(0, 1), {1, 1}, {0, 2}, {1, 530}, {0, 7}}) {
    const op::Experts& op = ops[layer];
    const size_t chosen = op.router.chosen;
    const int width = op.output_width();
    std::vector<float> inputs(rows * cpu::Rows::stride_for(width));
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = static_cast<float>(mix_bits(i) % 201) / 60 - 1.67F;
    std::vector<cpu::Choice> choices(rows * chosen);
    for (int i = 0; i < std::ssize(choices); ++i)
      choices[i] = {(2 * i + rows) % op.count(), static_cast<float>(1 + i % 4) / 4};
    const cpu::Rows x{inputs.data(), rows, width};
    std::vector<float> sums(int64_t{rows} * kStride, NAN);
    guest.run(layer, x, choices.data(), sums.data(), kStride);
    for (const int row : {0, rows / 2, rows - 1}) {
      SCOPED_TRACE(testing::Message() << "layer " << layer << ", row " << row << " of " << rows);
      std::vector<float> expected =
          weighted_sum(op, x[row], std::span(choices).subspan(row * chosen, chosen));
      expected.resize(kStride);
      const float* got = &sums[int64_t{row} * kStride];
      EXPECT_LT(relative_error({got, got + kStride}, expected), layer == 0 ? 2e-5 : 0.03);
    }
  }
}

}  // namespace
}  // namespace ingot::test
