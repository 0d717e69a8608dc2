#include "device/cpu/context.hpp"

namespace ingot::cpu {
namespace {

int padded_size(const Weight& vector) {
  return vector.rows() * vector.columns() + kPanelWidth;
}

}  // namespace

Context::Context(const Kernels& instructions, ThreadPool& threads, const ProgramWeights& weights,
                 const Monitor& monitor)
    : kernels(instructions), pool(threads), matrices(weights.matrices, kernels, pool, monitor) {
  for (const WeightPtr& weight : weights.vectors) {
    const std::vector<float> values = read_floats(*weight);
    float* out = vectors.emplace_back(padded_size(*weight)).data();
    for (int column = 0; column < weight->columns(); ++column) {
      for (size_t at = column; at < values.size(); at += weight->columns()) *out++ = values[at];
    }
  }
}

int64_t Context::bytes_for(const ProgramWeights& weights) {
  int64_t bytes = PackedWeights::bytes_for(weights.matrices);
  for (const WeightPtr& vector : weights.vectors) bytes += int64_t{sizeof(float)} * padded_size(*vector);
  return bytes;
}

}  // namespace ingot::cpu
