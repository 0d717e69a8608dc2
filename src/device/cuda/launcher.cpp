#include "device/cuda/launcher.hpp"

#include <utility>

namespace ingot::cuda {

Launcher::Launcher(const Program& program, const Queue& queue) : program_(program), queue_(queue) {}

void Launcher::launch(const StepInput& input) {
  if (input.rows == 0) return;
  for (const Step& step : program_.decoder) launch_step(step, input, input.rows);
  if (input.readouts == 0) return;
  for (const Step& step : program_.head) launch_step(step, input, input.readouts);
}

void Launcher::launch_sampler(const StepInput& input) const {
  if (input.readouts == 0) return;
  sample(queue_, input.tasks, input.readouts, program_.logits, program_.vocabulary,
         padded(program_.vocabulary), program_.last_samples);
}

void Launcher::launch_tower(const PatchGrid& grid) {
  const TowerProgram& tower = program_.tower;
  const StepInput input{.grid = grid};
  for (size_t i = 0; i < tower.steps.size(); ++i)
    launch_step(tower.steps[i], input, grid.patches() / tower.patches_per_row[i]);
}

void Launcher::launch_step(const Step& step, const StepInput& input, int rows) {
  if (!std::holds_alternative<Matmul>(step)) ready_input_ = nullptr;
  std::visit([&](const auto& kind) { this->launch(kind, input, rows); }, step);
}

void Launcher::launch(const ImageRows& step, const StepInput& input, int rows) const {
  if (input.has_images) insert_image_rows(queue_, step, input.places, rows);
}

void Launcher::launch(const Patches& patches, const StepInput& input, int /*rows*/) const {
  cut_patches(queue_, patches, input.grid);
}

void Launcher::launch(const Locate& step, const StepInput& input, int /*rows*/) const {
  locate(queue_, step, input.grid);
}

void Launcher::launch(const RowCopy& copy, const StepInput& /*input*/, int rows) const {
  copy_rows(queue_, copy, rows);
}

void Launcher::launch(const Pool& pool, const StepInput& /*input*/, int rows) const {
  pool_rows(queue_, pool, rows);
}

void Launcher::launch(const PatchAttention& attention, const StepInput& input, int /*rows*/) const {
  attend_patches(queue_, attention, input.grid);
}

void Launcher::launch(const EmbedStep& step, const StepInput& input, int rows) const {
  embed(queue_, step.table, input.tokens, program_.last_samples, rows, step.scale, step.output);
}

void Launcher::launch(const RowStep& step, const StepInput& input, int rows) const {
  finish_rows(queue_, step.pass, step.gathers ? input.readout_rows : nullptr, rows);
}

void Launcher::launch(const Gate& gate, const StepInput& /*input*/, int rows) const {
  gate_rows(queue_, gate, rows);
}

void Launcher::launch(const Experts& experts, const StepInput& /*input*/, int rows) const {
  if (rows > 1) {
    route(queue_, experts.routing, rows);
    return experts.routing.by_wgmma(rows) ? large_.multiply(experts, rows)
                                          : multiply_experts(queue_, experts, rows);
  }
  // One row needs no sorting, and has too few matrix rows to fill the GPU unless warps share out their
  // columns.
  const Matmul inner{.matrix = experts.gate_up,
                     .input = experts.input,
                     .gated = true,
                     .activation = experts.activation,
                     .limit = experts.limit,
                     .output = {.bias = experts.gate_up_bias, .bf16 = experts.inner},
                     .routing = experts.routing};
  const Matmul down{.matrix = experts.down,
                    .input = experts.inner,
                    .output = {.bias = experts.down_bias, .bf16 = experts.results},
                    .routing = experts.routing};
  for (const Matmul* matmul : {&inner, &down}) multiply(queue_, *matmul, 1, shape_of(queue_, *matmul, 1));
}

void Launcher::launch(const Delta& delta, const StepInput& input, int rows) const {
  mix_delta(queue_, delta, input.delta, rows);
}

void Launcher::launch(const Attention& attention, const StepInput& input, int /*rows*/) const {
  const PrefillWork& prefill = input.prefill[attention.cache.group];
  const DecodeWork& decode = input.decode[attention.cache.group];
  if (prefill.tile_count > 0) attend_prefill(queue_, attention, prefill);
  if (decode.split_count > 0) attend_decode(queue_, attention, decode);
}

// All matmuls of a graph take the same path in a step: they must agree on who finishes a norm.
void Launcher::launch(const Matmul& matmul, const StepInput& /*input*/, int rows) {
  const Bf16* ready = std::exchange(ready_input_, nullptr);
  if (rows > program_.own_matmul_rows && large_.available()) return large_.multiply(matmul, rows);
  const MatmulShape shape = shape_of(queue_, matmul, rows);
  multiply(queue_, matmul, rows, shape, matmul.input == ready && matmul.output.residual.f32 == nullptr);
  if (shape.alone) ready_input_ = matmul.input;
}

}  // namespace ingot::cuda
