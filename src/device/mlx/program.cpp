#include "device/mlx/program.hpp"

#include <algorithm>
#include <utility>

#include "device/mlx/activation.hpp"
#include "device/mlx/chain.hpp"
#include "device/mlx/experts.hpp"
#include "device/mlx/gated_delta.hpp"
#include "device/mlx/heads.hpp"
#include "device/mlx/mamba.hpp"
#include "device/mlx/norm.hpp"
#include "device/mlx/streams.hpp"
#include "device/mlx/tower_ops.hpp"

namespace ingot::mlx_device {
namespace {

using Function = Program::Function;

/// Whether a weight gets a product apart from the rows before it. MLX's fast CUDA kernel takes whole tiles.
bool starts_run(const WeightFormat& format, int rows, const Weight& next) {
  constexpr int kTile = 128;
  return next.format() != format ||
         (on_cuda() && format.quantized() && rows % kTile == 0 && next.rows() % kTile != 0);
}

/// Projections side by side: one product for each run of one format.
class Linear {
 public:
  Linear(const std::vector<Projection>& parts, Weights& weights, int adapters = 0) {
    std::vector<WeightPtr> run;
    std::vector<Weights::Piece> biases;
    int rows = 0;
    for (const Projection& part : parts) {
      run.push_back(part.weight);
      biases.push_back({part.bias, part.weight->rows()});
      rows += part.weight->rows();
      if (&part == &parts.back() || starts_run(part.weight->format(), rows, *(&part + 1)->weight)) {
        matrices_.push_back(weights.matrix(std::exchange(run, {})));
        rows = 0;
      }
    }
    bias_ = weights.vector(std::move(biases));
    updates_ = Updates::of(parts, adapters, weights);
  }

  mx::array operator()(const mx::array& x, const std::optional<UpdatedRows>& updated = {}) const {
    Arrays products;
    for (const Matrix* matrix : matrices_) products.push_back(matrix->multiply(x));
    mx::array product = mx::concatenate(std::move(products), 1);
    if (updates_ && updated) product = product + (*updates_)(x, *updated);
    return *bias_ ? product + **bias_ : product;
  }

 private:
  std::vector<const Matrix*> matrices_;
  const Vector* bias_;
  std::optional<Updates> updates_;
};

class Attention {
 public:
  Attention(const op::Attention& op, const Plan& plan, Weights& weights)
      : index_(op.cache),
        scale_(op.scale),
        growth_(op.growth),
        gated_(op.gated),
        sees_image_(op.sees_image),
        heads_(op, plan.caches[op.cache], plan.ropes[op.rope], weights),
        sinks_(weights.vector(op.sinks)) {}

  mx::array operator()(const Arrays& inputs, const StepInputs& step) const {
    const mx::array& input = inputs[0];
    const auto blocks = inputs.size() > 1 ? std::optional(inputs[1]) : std::nullopt;
    const auto [queries, entries] = heads_(input, step.places, step.caches.kernels());
    if (entries) step.caches.store(step.cache_step, index_, *entries);
    if (!queries) return input;  // which nothing reads
    mx::array result = mx::astype(step.caches.attend(step.cache_step, index_, grown(*queries, step.places),
                                                     {scale_, *sinks_}, sees_image_, blocks),
                                  input.dtype());
    if (!gated_) return result;
    return gated(Activation::sigmoid, narrow(input, 1, input.shape(1) - result.shape(1), result.shape(1)),
                 result);
  }

 private:
  mx::array grown(const mx::array& queries, const Places& places) const {
    if (growth_.gain == 0) return queries;
    const mx::array periods =
        mx::astype(mx::floor_divide(places.times, mx::array(growth_.period)), mx::float32);
    return mx::astype(queries * mx::reshape(1.0F + growth_.gain * mx::log1p(periods), {-1, 1, 1}),
                      queries.dtype());
  }

  int index_;
  float scale_;
  QueryGrowth growth_;
  bool gated_;
  bool sees_image_;
  Heads heads_;
  const Vector* sinks_;
};

/// It works in f32, but for the cache.
class BlockChoice {
 public:
  BlockChoice(const op::ChooseBlocks& op, const Plan& plan, Weights& weights)
      : heads_(op.heads),
        cache_(op.cache),
        state_(op.state),
        index_(plan.caches[op.cache].index),
        query_norm_(op.query_norm, weights),
        key_norm_(op.key_norm, weights),
        rotate_(plan.ropes[op.rope], index_.key_size) {}

  mx::array operator()(const mx::array& input, const StepInputs& step) const {
    const mx::array all = mx::unflatten(mx::astype(input, mx::float32), 1, {heads_ + 1, -1});
    const auto [sums, places] =
        step.caches.sums(step.cache_step, cache_)
            .advance(mx::squeeze(narrow(all, 1, heads_, 1), 1), step.places, state_, step.state_step);
    const mx::array means = mx::expand_dims(sums / static_cast<float>(index_.tokens), 1);
    step.caches.store_index(step.cache_step, cache_, rotate_(key_norm_(means), places));
    if (heads_ == 0) return input;  // which nothing reads
    return step.caches.choose(step.cache_step, cache_,
                              rotate_(query_norm_(narrow(all, 1, 0, heads_)), step.places));
  }

 private:
  int heads_;
  int cache_;
  int state_;
  BlockIndex index_;
  Norm query_norm_;
  Norm key_norm_;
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

  template <class TowerOp>
  Function operator()(const TowerOp& op) const {
    return lower(op, weights);
  }

  Function operator()(const op::ImageRows& op) const {
    return [op](const Arrays& inputs, const RunInputs& run) {
      const mx::array& x = inputs[0];
      if (!run.step->images) return x;
      const auto& [rows, features] = *run.step->images;
      const mx::array own = mx::expand_dims(narrow(features, 1, op.first_column, x.shape(1)), 1);
      return op.adds ? mx::scatter_add(x, rows, own, 0) : mx::scatter(x, rows, own, 0);
    };
  }

  Function operator()(const op::Previous& /*op*/) const {
    return [](const Arrays& inputs, const RunInputs& run) { return run.step->kept->previous(inputs); };
  }

  Function operator()(const op::Keep& /*op*/) const {
    return [](const Arrays& inputs, const RunInputs& run) {
      run.step->kept->keep(inputs[0]);
      return inputs[0];
    };
  }

  Function operator()(const op::Embed& op) const {
    return [table = weights.matrix({op.table}), scale = op.scale, type = dtype_of(weights.activations())](
               const Arrays& /*inputs*/, const RunInputs& run) {
      const mx::array rows = table->rows(run.step->tokens);
      return mx::astype(scale == 1 ? rows : rows * scale, type);
    };
  }

  Function operator()(const op::Norm& op) const {
    return [norm = Norm(op.norm, weights, op.groups)](const Arrays& inputs, const RunInputs& /*run*/) {
      return norm(inputs[0]);
    };
  }

  Function operator()(const op::NgramEmbed& op) const {
    return [op, type = dtype_of(weights.activations())](const Arrays& /*inputs*/, const RunInputs& run) {
      return mx::astype(run.step->lookups.emplace_back(op, run.step->tokens.shape(0)).result, type);
    };
  }

  Function operator()(const op::Activate& op) const {
    return [op](const Arrays& inputs, const RunInputs& /*run*/) {
      return gated(op.activation, narrow(inputs[0], 1, 0, inputs[0].shape(1) - op.dropped), mx::array(1.0F));
    };
  }

  template <class OnStreams>
  requires requires(OnStreams op) { on_streams(op, Arrays()); }
  Function operator()(const OnStreams& op) const {
    return [op](const Arrays& inputs, const RunInputs& /*run*/) { return on_streams(op, inputs); };
  }

  Function operator()(const op::ChooseBlocks& op) const {
    return [choice = BlockChoice(op, plan, weights)](const Arrays& inputs, const RunInputs& run) {
      return choice(inputs[0], *run.step);
    };
  }

  Function operator()(const op::Linear& op) const {
    return [linear = Linear(op.parts, weights, plan.adapters), cap = op.soft_cap](const Arrays& inputs,
                                                                                  const RunInputs& run) {
      const mx::array product = linear(inputs[0], run.updated);
      return cap == 0 ? product : fused(soft_capped, {product, mx::array(cap)});
    };
  }

  Function operator()(const op::HeadLinear& op) const {
    return [matrix = weights.matrix({op.weight}), heads = op.heads, passed = op.passed](
               const Arrays& inputs, const RunInputs& /*run*/) {
      const mx::array x = mx::swapaxes(mx::unflatten(inputs[0], 1, {heads, -1}), 0, 1);
      const mx::array product = matrix->multiply_by_experts(
          narrow(x, 2, passed, x.shape(2) - passed), mx::arange(heads, mx::uint32), heads, /*sorted=*/false);
      const mx::array all = passed > 0 ? mx::concatenate({narrow(x, 2, 0, passed), product}, 2) : product;
      return mx::flatten(mx::swapaxes(all, 0, 1), 1, 2);
    };
  }

  Function operator()(const op::GatedLinear& op) const {
    const std::vector<Projection> parts = op.gate.weight ? std::vector{op.gate, op.up} : std::vector{op.up};
    return [linear = Linear(parts, weights, plan.adapters), count = static_cast<int>(parts.size()),
            activation = op.activation](const Arrays& inputs, const RunInputs& run) {
      const Arrays halves = mx::split(linear(inputs[0], run.updated), count, 1);
      return gated(activation, halves.front(), halves.back());
    };
  }

  Function operator()(const op::Gate& op) const {
    return [op](const Arrays& inputs, const RunInputs& /*run*/) {
      const int width = inputs[0].shape(1);
      const mx::array x = width == 1 ? inputs[1] : narrow(inputs[1], 1, op.first_column, width);
      return gated(op.activation, mx::broadcast_to(inputs[0], x.shape()), x);
    };
  }

  Function operator()(const op::Experts& op) const {
    Function routed = [experts = Experts(op, weights)](const Arrays& inputs, const RunInputs& /*run*/) {
      return experts(inputs[0], inputs[1]);
    };
    if (!op.shared) return routed;
    std::optional<Linear> logit;
    if (op.shared->logit.weight) logit.emplace(std::vector{op.shared->logit}, weights);
    return [routed, inner = (*this)(op.shared->inner), down = Linear({op.shared->down}, weights), logit](
               const Arrays& inputs, const RunInputs& run) {
      mx::array shared = down(inner(inputs, run));
      if (logit)
        shared = gated(Activation::sigmoid, mx::broadcast_to((*logit)(inputs[1]), shared.shape()), shared);
      return routed(inputs, run) + shared;
    };
  }

  Function operator()(const op::Attention& op) const {
    return [attention = Attention(op, plan, weights)](const Arrays& inputs, const RunInputs& run) {
      return attention(inputs, *run.step);
    };
  }

  Function operator()(const op::GatedDelta& op) const { return recurrent(GatedDelta(op, weights)); }
  Function operator()(const op::Mamba& op) const { return recurrent(Mamba(op, weights)); }
  Function operator()(const op::GatedConvolution& op) const {
    return recurrent(GatedConvolution(op, weights));
  }
  Function operator()(const op::DilatedConvolution& op) const {
    return recurrent(DilatedConvolution(op, weights));
  }

  template <class Layer>
  static Function recurrent(Layer layer) {
    return [layer = std::move(layer)](const Arrays& inputs, const RunInputs& run) {
      return layer(inputs[0], run.step->state_step);
    };
  }

  Function operator()(const op::Add& op) const {
    return [scale = op.scale](const Arrays& inputs, const RunInputs& /*run*/) {
      return scale == 1 ? inputs[0] + inputs[1] : fused(scaled_sum, {inputs[0], inputs[1], mx::array(scale)});
    };
  }
};

}  // namespace

FloatType activation_type(const Plan& plan) {
  const FloatType type = std::get<op::Embed>(plan.decoder.nodes.at(0).op).table->format().type;
  const std::vector<const op::Norm*> norms = plan.ops<op::Norm>();
  const auto is_f32 = [](const op::Norm* op) {
    return op->norm.weight && op->norm.weight->format().type == FloatType::f32;
  };
  return type == FloatType::f16 && !norms.empty() && std::ranges::all_of(norms, is_f32) ? FloatType::bf16
                                                                                        : type;
}

FloatType cache_type(const Plan& plan) {
  const FloatType activations = activation_type(plan);
  if (activations != FloatType::f32) return activations;
  const auto is_layer_norm = [](const Node& node) { return std::holds_alternative<op::LayerNorm>(node.op); };
  return std::ranges::any_of(plan.decoder.nodes, is_layer_norm) ? FloatType::f16 : FloatType::bf16;
}

Program::Program(const Plan& plan, const Graph& graph, Weights& weights)
    : last_uses_(last_uses(graph)),
      layer_ends_(graph.layer_ends),
      inputs_(graph.inputs),
      outputs_(graph.outputs) {
  for (const Node& node : graph.nodes) {
    instructions_.push_back({std::visit(Lowering{plan, weights}, node.op), node.inputs, node.output});
  }
}

void Program::advance(const RunInputs& inputs, int first, int end, Values& values) const {
  values.resize(last_uses_.size());
  for (int index = first; index < end; ++index) {
    const Instruction& instruction = instructions_[index];
    Arrays operands;
    for (const Value input : instruction.inputs) operands.push_back(*values[input]);
    values[instruction.output] = instruction.function(operands, inputs);
    for (const Value input : instruction.inputs) {
      if (last_uses_[input] == index) values[input].reset();
    }
  }
}

Arrays Program::run(const StepInputs& step, const std::optional<UpdatedRows>& updated,
                    const Arrays& inputs) const {
  Values values(last_uses_.size());
  for (size_t i = 0; i < inputs.size(); ++i) values[inputs_[i]] = inputs[i];
  advance({.step = &step, .updated = updated}, 0, static_cast<int>(instructions_.size()), values);
  Arrays outputs;
  for (const Value output : outputs_) outputs.push_back(*values[output]);
  return outputs;
}

std::optional<mx::array> Program::run_layer(const RunInputs& inputs, int layer, Values& values) const {
  advance(inputs, layer > 0 ? layer_ends_[layer - 1] : 0, layer_ends_.at(layer), values);
  return layer + 1 == std::ssize(layer_ends_) ? values[outputs_[0]] : std::nullopt;
}

}  // namespace ingot::mlx_device
