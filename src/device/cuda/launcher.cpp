#include "device/cuda/launcher.hpp"

#include <algorithm>

namespace ingot::cuda {

Launcher::Launcher(const Program& program, const Queue& queue) : program_(program), queue_(queue) {
  if (Blas::available()) blas_.emplace(program.workspace, program.workspace_bytes);
}

void Launcher::launch(const StepInput& input) {
  const auto launch_all = [&](const std::vector<Step>& steps, int rows) {
    for (const Step& step : steps)
      std::visit([&](const auto& kind) { this->launch(kind, input, rows); }, step);
  };
  if (input.rows > 0) launch_all(program_.decoder, input.rows);
  if (input.readouts == 0) return;
  launch_all(program_.head, input.readouts);
  sample(queue_, input.tasks, input.readouts, program_.logits, program_.vocabulary,
         round_up(program_.vocabulary, kPadding), program_.last_samples);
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
  route(queue_, experts.routing, rows);
  multiply_experts(queue_, experts, rows);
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

// All products of a graph take the same path in a step: they must agree on who finishes a norm.
void Launcher::launch(const Product& product, const StepInput& /*input*/, int rows) {
  const RowOutput& output = product.output;
  if (rows <= program_.own_product_rows || !blas_) {
    multiply(queue_, product, rows, choose_shape(queue_, product.matrix, rows));
  } else if (product.in_place()) {
    const bool wide = output.wide != nullptr;
    multiply_large(product, rows, wide ? static_cast<void*>(output.wide) : output.narrow, wide);
    if (output.bias == nullptr && output.soft_cap == 0) return;
    finish_rows(queue_, {{output.wide, output.narrow}, product.matrix.rows, output}, nullptr, rows);
  } else if (product.gated) {
    multiply_large(product, rows, program_.raw_product, false);
    activate_pairs(queue_, product.activation, program_.raw_product, output.bias, rows,
                   product.matrix.rows / 2, output.narrow);
  } else {
    multiply_large(product, rows, program_.raw_product, false);
    finish_rows(queue_, {{.narrow = program_.raw_product}, product.matrix.rows, output}, nullptr, rows);
  }
}

void Launcher::multiply_large(const Product& product, int rows, void* output, bool wide) {
  const Matrix& matrix = product.matrix;
  // Rounding the rows up bounds how many recipes there are. The buffers have the room.
  BlasShape shape{round_up(rows, 16), matrix.rows, matrix.columns, matrix.rows, wide};
  if (!matrix.quantized()) {
    blas_->multiply(queue_, shape, product.input, reinterpret_cast<const Bf16*>(matrix.data), output);
    return;
  }
  const auto piece = static_cast<int>(program_.expanded_values / matrix.columns / kPadding * kPadding);
  for (int first = 0; first < matrix.rows; first += piece) {
    shape.outputs = std::min(piece, matrix.rows - first);
    expand_rows(queue_, matrix, first, shape.outputs, program_.expanded);
    blas_->multiply(queue_, shape, product.input, program_.expanded,
                    static_cast<std::byte*>(output) + first * (wide ? sizeof(float) : sizeof(Bf16)));
  }
}

}  // namespace ingot::cuda
