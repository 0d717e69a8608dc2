#include "device/cpu/state_slots.hpp"

#include "device/cpu/kernels.hpp"

namespace ingot::cpu {
namespace {

int64_t head_floats(const RecurrentState& sizes) {
  return int64_t{sizes.rows} * round_up(sizes.columns, kPanelWidth);
}

int64_t layer_floats(const RecurrentState& sizes) {
  return sizes.heads * head_floats(sizes) + round_up(sizes.history_rows * sizes.channels, kPanelWidth);
}

}  // namespace

StateSlots::StateSlots(const Plan& plan, int slots)
    : layers_(plan.states), offsets_{0}, slot_bytes_(slot_bytes(plan)), memory_((slots + 1) * slot_bytes_) {
  for (const RecurrentState& sizes : layers_) offsets_.push_back(offsets_.back() + layer_floats(sizes));
}

int64_t StateSlots::slot_bytes(const Plan& plan) {
  int64_t bytes = 0;
  for (const RecurrentState& sizes : plan.states) bytes += 4 * layer_floats(sizes);
  return bytes;
}

float* StateSlots::head(int layer, StateId slot, int index) const {
  auto* floats = reinterpret_cast<float*>(start(slot));
  return floats + offsets_[layer] + index * head_floats(layers_[layer]);
}

float* StateSlots::history(int layer, StateId slot) const {
  return head(layer, slot, layers_[layer].heads);
}

}  // namespace ingot::cpu
