#include "device/cuda/mixer_lowering.hpp"

#include <algorithm>
#include <iterator>
#include <numbers>

#include "base/fail.hpp"

namespace ingot::cuda {
namespace {

Norm value_norm_of(const op::Attention& op, Constants& constants, const KvCache& cache, int channels) {
  const RmsNorm& norm = op.value_norm;
  if (cache.latent == 0 || !norm.weight) return constants.norm(norm);
  return {constants.floats(std::vector<float>(channels), {{norm.weight, {cache.head_size - cache.latent}}}),
          cache.latent, norm.epsilon};
}

}  // namespace

template <class Turning>
Turning MixerLowering::with_rope(Turning step, const Rope& rope) {
  std::vector<float> axes(rope.axes.begin(), rope.axes.end());
  axes.resize(rope.frequencies.size());
  std::vector<float> frequencies = rope.frequencies;
  std::ranges::copy(rope.frequencies_for(true), std::back_inserter(frequencies));
  step.frequencies = constants.floats(std::move(frequencies));
  step.axes = constants.floats(std::move(axes));
  step.frequency_count = static_cast<int>(rope.frequencies.size());
  step.magnitude = rope.magnitude;
  return step;
}

Attention MixerLowering::lower(const op::Attention& op, const Node& node) {
  const KvCache& cache = plan.caches[op.cache];
  const Rope& rope = plan.ropes[op.rope];
  if (rope.frequencies.size() % 2 != 0) {
    fail(ErrorCode::unsupported, "CUDA needs RoPE to cover a multiple of 4 channels, not {}",
         2 * rope.frequencies.size());
  }
  Attention attention{.cache = program.caches[op.cache],
                      .heads = op.heads,
                      .head_size = cache.head_size,
                      .value_size = cache.value_size(),
                      .deterministic = program.deterministic,
                      .window = plan.groups[cache.group].window,
                      .scale = op.scale * std::numbers::log2e_v<float>,
                      .query_norm = constants.norm(op.query_norm),
                      .key_norm = constants.norm(op.key_norm),
                      .value_norm = value_norm_of(op, constants, cache, program.caches[op.cache].channels),
                      .sinks = constants.vector(op.sinks),
                      .stores = op.stores,
                      .sees_image = op.sees_image,
                      .gate_column = op.gated ? values.width(node.inputs[0]) - values.width(node.output) : 0,
                      .growth = op.growth,
                      .input = input,
                      .input_stride = values.stride(node.inputs[0]),
                      .output = op.heads > 0 ? values.define_bf16_with_zero_padding(node.output) : nullptr,
                      .output_stride = values.stride(node.output)};
  if (cache.index && op.heads > 0) {
    attention.chosen = reinterpret_cast<const int32_t*>(values[node.inputs[1]].f32);
    attention.chosen_stride = values.width(node.inputs[1]);
    attention.block_tokens = cache.index.tokens;
  }
  return with_rope(attention, rope);
}

Indexer MixerLowering::lower(const op::ChooseBlocks& op, const Node& node) {
  const auto is_indexed = [](const KvCache& cache) { return cache.index.tokens > 0; };
  const auto earlier = std::count_if(plan.caches.begin(), plan.caches.begin() + op.cache, is_indexed);
  const PagedCache& keys = program.caches[plan.caches.size() + earlier];
  return with_rope(Indexer{.keys = keys,
                           .heads = op.heads,
                           .key_size = plan.caches[op.cache].index.key_size,
                           .chosen = op.chosen,
                           .query_norm = constants.norm(op.query_norm),
                           .key_norm = constants.norm(op.key_norm),
                           .states = program.states[op.state],
                           .input = values[node.inputs[0]].f32,
                           .input_stride = values.stride(node.inputs[0]),
                           .queries = values.take<Bf16>(node.output, int64_t{op.heads} * keys.channels),
                           .output = reinterpret_cast<int32_t*>(values.define_f32(node.output))},
                   plan.ropes[op.rope]);
}

const float* MixerLowering::taps_of(const Convolution& convolution) {
  const WeightPtr& weights = convolution.weights;
  return constants.vector(weights, {.period = weights->columns(), .stride = 1, .step = weights->rows()});
}

ShortConvolution MixerLowering::lower(const op::GatedConvolution& op, const Node& node) {
  ShortConvolution convolution = lower(op::DilatedConvolution{op.state, op.convolution}, node);
  convolution.gated = true;
  return convolution;
}

ShortConvolution MixerLowering::lower(const op::DilatedConvolution& op, const Node& node) {
  const int channels = values.width(node.output);
  if (channels % 4 != 0 || op.convolution.weights->columns() < 2) {
    fail(ErrorCode::unsupported,
         "CUDA needs a convolution of at least 2 taps over channels that 4 divides, not {}", channels);
  }
  return {.channels = channels,
          .taps = op.convolution.weights->columns(),
          .dilation = op.dilation,
          .weights = taps_of(op.convolution),
          .bias = constants.vector(op.convolution.bias),
          .states = program.states[op.state],
          .input = input,
          .input_stride = values.stride(node.inputs[0]),
          .output = values.define_bf16_with_zero_padding(node.output),
          .output_stride = values.stride(node.output)};
}

Delta MixerLowering::lower(const op::Mamba& op, const Node& node) {
  return lower(op.recurrence, node, op.skip);
}

Delta MixerLowering::lower(const op::GatedDelta& op, const Node& node, const WeightPtr& skip) {
  const DeltaShape& sizes = op.shape;
  if ((sizes.key_size != 32 && sizes.key_size != 64 && sizes.key_size != 128) ||
      sizes.value_size % kDeltaColumns != 0) {
    fail(ErrorCode::unsupported,
         "CUDA needs a recurrent layer to have keys of 32, 64 or 128 and values that {} divides, not {} "
         "and {}",
         kDeltaColumns, sizes.key_size, sizes.value_size);
  }
  Delta delta{.sizes = sizes,
              .convolution = taps_of(op.convolution),
              .convolution_bias = constants.vector(op.convolution.bias),
              .skip = constants.vector(skip),
              .decay_log = constants.vector(op.decay_log),
              .decay_bias = constants.vector(op.decay_bias),
              .norm = constants.norm(op.norm),
              .sigmoid_gate = op.gate == Activation::sigmoid,
              .states = program.states[op.state],
              .input = input,
              .input_stride = values.stride(node.inputs[0]),
              .output = values.define_bf16_with_zero_padding(node.output),
              .output_stride = values.stride(node.output)};
  delta.scratch = values.take<float>(node.output, delta.scratch_stride());
  delta.may_chunk = !delta.is_mamba() && !program.deterministic;
  return delta;
}

}  // namespace ingot::cuda
