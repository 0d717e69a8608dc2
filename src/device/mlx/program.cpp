#include "device/mlx/program.hpp"

#include <mlx/fast.h>

#include <utility>

#include "device/mlx/chain.hpp"

namespace ingot::mlx_device {
namespace {

using Function = Program::Function;

class Norm {
 public:
  Norm(const RmsNorm& norm, Weights& weights)
      : weight_(weights.vector({{norm.weight, norm.weight ? norm.weight->columns() : 0}})),
        epsilon_(norm.epsilon) {}

  mx::array operator()(const mx::array& x) const {
    return *weight_ ? mx::fast::rms_norm(x, *weight_, epsilon_) : x;
  }

 private:
  const Vector* weight_;
  float epsilon_;
};

/// Projections side by side: one product for each run of one format.
class Linear {
 public:
  Linear(const std::vector<Projection>& parts, Weights& weights) {
    std::vector<WeightPtr> run;
    std::vector<Weights::Piece> biases;
    for (const Projection& part : parts) {
      run.push_back(part.weight);
      biases.push_back({part.bias, part.weight->rows()});
      if (&part == &parts.back() || (&part + 1)->weight->format() != part.weight->format()) {
        matrices_.push_back(weights.matrix(std::exchange(run, {})));
      }
    }
    bias_ = weights.vector(std::move(biases));
  }

  mx::array operator()(const mx::array& x) const {
    Arrays products;
    for (const Matrix* matrix : matrices_) products.push_back(matrix->multiply(x));
    const mx::array product = mx::concatenate(std::move(products), 1);
    return *bias_ ? product + **bias_ : product;
  }

 private:
  std::vector<const Matrix*> matrices_;
  const Vector* bias_;
};

class Rotation {
 public:
  Rotation(const Rope& rope, int head_size) : channels_(2 * static_cast<int>(rope.frequencies.size())) {
    for (const float frequency : rope.frequencies) periods_.push_back(1 / frequency);
    if (rope.magnitude == 1) return;
    magnitudes_.assign(channels_, rope.magnitude);
    magnitudes_.resize(head_size, 1);
  }

  /// `x` is [rows, heads, head_size]. MLX takes an offset for each sequence, so every row passes for one.
  mx::array operator()(const mx::array& x, const mx::array& positions) const {
    if (channels_ == 0) return x;
    const mx::array turned = mx::squeeze(
        mx::fast::rope(mx::expand_dims(x, 2), channels_, false, std::nullopt, 1, positions, upload(periods_)),
        2);
    return magnitudes_.empty() ? turned : mx::astype(turned * upload(magnitudes_), x.dtype());
  }

 private:
  int channels_;
  std::vector<float> periods_;     // in radians, as MLX wants them
  std::vector<float> magnitudes_;  // of each channel; empty if all are 1
};

/// Inputs: gate, up.
Arrays gated_silu(const Arrays& in) {
  const mx::array gate = mx::astype(in[0], mx::float32);
  return {mx::astype(gate * mx::sigmoid(gate) * in[1], in[0].dtype())};
}

Chain gate_of(Activation activation) {
  switch (activation) {
    case Activation::silu:
      return gated_silu;
  }
  fail(ErrorCode::unsupported, "the mlx device has no activation {}", static_cast<int>(activation));
}

struct Lowering {
  const Plan& plan;
  Weights& weights;

  Function operator()(const op::Embed& op) const {
    return [table = weights.matrix({op.table})](const Arrays& /*inputs*/, const StepInputs& step) {
      return table->rows(step.tokens);
    };
  }

  Function operator()(const op::Norm& op) const {
    return [norm = Norm(op.norm, weights)](const Arrays& inputs, const StepInputs& /*step*/) {
      return norm(inputs[0]);
    };
  }

  Function operator()(const op::Linear& op) const {
    return [linear = Linear(op.parts, weights)](const Arrays& inputs, const StepInputs& /*step*/) {
      return linear(inputs[0]);
    };
  }

  Function operator()(const op::GatedLinear& op) const {
    return [linear = Linear({op.gate, op.up}, weights), gate = gate_of(op.activation)](
               const Arrays& inputs, const StepInputs& /*step*/) {
      return fused(gate, mx::split(linear(inputs[0]), 2, 1));
    };
  }

  Function operator()(const op::Attention& op) const {
    const KvCache& cache = plan.caches[op.cache];
    return [cache, index = op.cache, heads = op.heads, scale = op.scale,
            query_norm = Norm(op.query_norm, weights), key_norm = Norm(op.key_norm, weights),
            rotate = Rotation(plan.ropes[op.rope], cache.head_size)](const Arrays& inputs,
                                                                     const StepInputs& step) {
      const Arrays qkv = mx::split(mx::unflatten(inputs[0], 1, {-1, cache.head_size}),
                                   mx::Shape{heads, heads + cache.kv_heads}, 1);
      return step.caches.attend(step.cache_step, index, rotate(query_norm(qkv[0]), step.positions),
                                rotate(key_norm(qkv[1]), step.positions), qkv[2], scale);
    };
  }

  Function operator()(const op::Add& /*op*/) const {
    return [](const Arrays& inputs, const StepInputs& /*step*/) { return inputs[0] + inputs[1]; };
  }
};

}  // namespace

FloatType activation_type(const Plan& plan) {
  return std::get<op::Embed>(plan.decoder.nodes.at(0).op).table->format().type;
}

Program::Program(const Plan& plan, const Graph& graph, Weights& weights)
    : values_(graph.widths.size()), result_(graph.result) {
  for (const Node& node : graph.nodes) {
    instructions_.push_back({std::visit(Lowering{plan, weights}, node.op), node.inputs, node.output});
  }
}

mx::array Program::run(const StepInputs& step, const std::optional<mx::array>& first) const {
  std::vector<std::optional<mx::array>> values(values_);
  values[0] = first;
  for (const Instruction& instruction : instructions_) {
    Arrays inputs;
    for (const Value input : instruction.inputs) inputs.push_back(*values[input]);
    values[instruction.output] = instruction.function(inputs, step);
  }
  return *values[result_];
}

}  // namespace ingot::mlx_device
