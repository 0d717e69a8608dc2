#include "device/mlx/program.hpp"

#include <mlx/fast.h>

#include <utility>

#include "base/fail.hpp"
#include "device/mlx/activation.hpp"
#include "device/mlx/chain.hpp"
#include "device/mlx/experts.hpp"

namespace ingot::mlx_device {
namespace {

using Function = Program::Function;

class Norm {
 public:
  Norm(const RmsNorm& norm, Weights& weights)
      : weight_(weights.vector(norm.weight)), epsilon_(norm.epsilon) {}

  mx::array operator()(const mx::array& x) const {
    if (!*weight_) return x;
    const int width = (*weight_)->shape(0);
    if (width == x.shape(-1)) return mx::fast::rms_norm(x, *weight_, epsilon_);
    return mx::reshape(mx::fast::rms_norm(mx::reshape(x, {-1, width}), *weight_, epsilon_), x.shape());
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

class Attention {
 public:
  Attention(const op::Attention& op, const Plan& plan, Weights& weights)
      : index_(op.cache),
        cache_(plan.caches[op.cache]),
        heads_(op.heads),
        scale_(op.scale),
        stores_(op.stores),
        gated_(op.gated),
        query_norm_(op.query_norm, weights),
        key_norm_(op.key_norm, weights),
        value_norm_(op.value_norm, weights),
        sinks_(weights.vector(op.sinks)),
        rotate_(plan.ropes[op.rope], cache_.head_size) {}

  mx::array operator()(const mx::array& input, const StepInputs& step) const {
    const mx::array all = mx::unflatten(input, 1, {-1, cache_.head_size});
    if (stores_) {
      const int kv_heads = cache_.kv_heads;
      step.caches.store(step.cache_step, index_,
                        rotate_(key_norm_(narrow(all, 1, heads_, kv_heads)), step.positions),
                        value_norm_(narrow(all, 1, heads_ + kv_heads, kv_heads)));
    }
    const mx::array queries = rotate_(query_norm_(narrow(all, 1, 0, heads_)), step.positions);
    mx::array result = step.caches.attend(step.cache_step, index_, queries, {scale_, *sinks_});
    if (!gated_) return result;
    return gated(Activation::sigmoid, narrow(input, 1, input.shape(1) - result.shape(1), result.shape(1)),
                 result);
  }

 private:
  int index_;
  KvCache cache_;
  int heads_;
  float scale_;
  bool stores_;
  bool gated_;
  Norm query_norm_;
  Norm key_norm_;
  Norm value_norm_;
  const Vector* sinks_;
  Rotation rotate_;
};

/// Inputs: a, b, scale.
Arrays scaled_sum(const Arrays& in) {
  return {mx::astype((mx::astype(in[0], mx::float32) + in[1]) * in[2], in[0].dtype())};
}

/// Inputs: x, cap.
Arrays soft_capped(const Arrays& in) {
  return {mx::astype(mx::tanh(in[0] / in[1]) * in[1], in[0].dtype())};
}

struct Lowering {
  const Plan& plan;
  Weights& weights;

  template <class Other>
  Function operator()(const Other& /*op*/) const {
    fail(ErrorCode::unsupported, "MLX reads no images");
  }

  Function operator()(const op::Embed& op) const {
    return [table = weights.matrix({op.table}), scale = op.scale, type = dtype_of(weights.activations())](
               const Arrays& /*inputs*/, const StepInputs& step) {
      const mx::array rows = table->rows(step.tokens);
      return mx::astype(scale == 1 ? rows : rows * scale, type);
    };
  }

  Function operator()(const op::Norm& op) const {
    return [norm = Norm(op.norm, weights)](const Arrays& inputs, const StepInputs& /*step*/) {
      return norm(inputs[0]);
    };
  }

  Function operator()(const op::Linear& op) const {
    return [linear = Linear(op.parts, weights), cap = op.soft_cap](const Arrays& inputs,
                                                                   const StepInputs& /*step*/) {
      return cap == 0 ? linear(inputs[0]) : fused(soft_capped, {linear(inputs[0]), mx::array(cap)});
    };
  }

  Function operator()(const op::GatedLinear& op) const {
    return [linear = Linear({op.gate, op.up}, weights), activation = op.activation](
               const Arrays& inputs, const StepInputs& /*step*/) {
      const Arrays halves = mx::split(linear(inputs[0]), 2, 1);
      return gated(activation, halves[0], halves[1]);
    };
  }

  Function operator()(const op::Gate& op) const {
    return [op](const Arrays& inputs, const StepInputs& /*step*/) {
      const int width = inputs[0].shape(1);
      const mx::array x = width == 1 ? inputs[1] : narrow(inputs[1], 1, op.first_column, width);
      return gated(op.activation, mx::broadcast_to(inputs[0], x.shape()), x);
    };
  }

  Function operator()(const op::Experts& op) const {
    return [experts = Experts(op, weights)](const Arrays& inputs, const StepInputs& /*step*/) {
      return experts(inputs[0], inputs[1]);
    };
  }

  Function operator()(const op::Attention& op) const {
    return [attention = Attention(op, plan, weights)](const Arrays& inputs, const StepInputs& step) {
      return attention(inputs[0], step);
    };
  }

  Function operator()(const op::GatedDelta& op) const {
    return [delta = GatedDelta(op, plan.states[op.state], weights)](
               const Arrays& inputs, const StepInputs& step) { return delta(inputs[0], step.state_step); };
  }

  Function operator()(const op::Add& op) const {
    return [scale = op.scale](const Arrays& inputs, const StepInputs& /*step*/) {
      return scale == 1 ? inputs[0] + inputs[1] : fused(scaled_sum, {inputs[0], inputs[1], mx::array(scale)});
    };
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
