#include "device/cuda/launcher.hpp"

#include <utility>

namespace ingot::cuda {

Launcher::Launcher(const Program& program, const Queue& queue) : program_(program), queue_(queue) {}

void Launcher::launch(const StepInput& input) {
  if (input.rows == 0) return;
  for (const Step& step : input.guesses ? program_.draft : program_.decoder)
    launch_step(step, input, input.rows);
  if (input.guesses || input.readouts == 0) return;
  for (const Step& step : program_.head) launch_step(step, input, input.readouts);
}

void Launcher::launch_sampler(const StepInput& input) const {
  if (input.readouts == 0) return;
  sample(queue_, input.tasks, input.readouts, program_.logits_of(input.guesses), program_.vocabulary,
         padded(program_.vocabulary), program_.last_samples, program_.best_logits);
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

void Launcher::launch(const PreviousRows& step, const StepInput& input, int rows) const {
  take_previous_rows(queue_, step, input.draft_rows, rows);
}

void Launcher::launch(const KeepRows& step, const StepInput& input, int rows) const {
  keep_rows(queue_, step, input.draft_rows, rows);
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

void Launcher::launch(const ExpertsStep& step, const StepInput& /*input*/, int rows) {
  if (rows == 1) return launch_for_one_row(step);
  Experts experts = step.experts;
  if (!unfinished_.contains(step.input_squares)) experts.factors = nullptr;
  experts.routing.wgmma &= experts.factors == nullptr;
  route(queue_, experts.routing, rows);
  experts.routing.by_wgmma(rows) ? large_.multiply(experts, rows) : multiply_experts(queue_, experts, rows);
  finish_rows(queue_, step.sum, nullptr, rows);
  unfinished_.erase(step.squares);
}

// One row needs no sorting, and has too few matrix rows to fill the GPU unless warps share out their columns.
void Launcher::launch_for_one_row(const ExpertsStep& step) {
  const Experts& experts = step.experts;
  const Matmul inner{.matrix = experts.gate_up,
                     .input = experts.input,
                     .gated = true,
                     .activation = experts.activation,
                     .limit = experts.limit,
                     .output = {.bias = experts.gate_up_bias, .bf16 = experts.inner},
                     .input_squares = unfinished_.contains(step.input_squares) ? step.input_squares : nullptr,
                     .input_norm = step.input_norm,
                     .routing = experts.routing};
  Matmul down{.matrix = experts.down,
              .input = experts.inner,
              .output = {.bf16 = experts.results},
              .routing = experts.routing};
  RowPass rest = step.sum;
  rest.terms = 1;
  const RowOutput& output = rest.output;
  const bool ends_itself = rest.gated_term.rows == nullptr && rest.normed_sum.norm.weight == nullptr &&
                           rest.copies[0].weight == nullptr && output.inner_norm.weight == nullptr &&
                           output.residual.bf16 == nullptr &&
                           (output.norm.weight == nullptr || step.squares != nullptr);
  if (ends_itself) down.output = output, down.squares = step.squares;
  down.output.bias = experts.down_bias;
  for (const Matmul& matmul : {inner, down}) multiply(queue_, matmul, 1, shape_of(queue_, matmul, 1));
  if (!ends_itself) finish_rows(queue_, rest, nullptr, 1);
  unfinished_.erase(step.squares);
  if (down.squares != nullptr) unfinished_.insert(down.squares);
}

void Launcher::launch(const Delta& delta, const StepInput& input, int rows) const {
  if (input.delta.only_single_rows && delta.fits_one_kernel())
    return step_delta(queue_, delta, input.delta, program_.delta_arrivals);
  mix_delta(queue_, delta, input.delta, rows);
}

void Launcher::launch(const GatedConvolution& convolution, const StepInput& input, int rows) const {
  convolve_gated(queue_, convolution, input.delta, rows);
}

void Launcher::launch(const Attention& attention, const StepInput& input, int rows) const {
  const PrefillWork& prefill = input.prefill[attention.cache.group];
  const DecodeWork& decode = input.decode[attention.cache.group];
  if (attention.heads == 0)
    return store_heads(queue_, attention, input.draft_rows, rows, decode.tables, input.places);
  if (prefill.tile_count > 0) attend_prefill(queue_, attention, prefill);
  if (decode.split_count > 0) attend_decode(queue_, attention, decode);
}

void Launcher::launch(Matmul matmul, const StepInput& /*input*/, int rows) {
  const Bf16* ready = std::exchange(ready_input_, nullptr);
  if (!unfinished_.contains(matmul.input_squares)) matmul.input_squares = nullptr;
  unfinished_.erase(matmul.squares);
  if (rows > program_.own_matmul_rows && large_.available()) return large_.multiply(matmul, rows);
  if (matmul.squares != nullptr) unfinished_.insert(matmul.squares);
  const MatmulShape shape = shape_of(queue_, matmul, rows);
  multiply(queue_, matmul, rows, shape, matmul.input == ready && matmul.output.residual.f32 == nullptr);
  if (shape.alone) ready_input_ = matmul.input;
}

}  // namespace ingot::cuda
