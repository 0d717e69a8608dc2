#include "model/layers/gated_delta.hpp"

#include <span>

#include "model/layers/recurrent.hpp"

namespace ingot {
namespace {

DeltaShape read_state(const JsonField& config) {
  const DeltaShape state{.key_heads = config.integer("linear_num_key_heads", 1, kMaxHeads).value_or(16),
                         .key_size = config.integer("linear_key_head_dim", 1, kMaxHeadSize).value_or(128),
                         .value_heads = config.integer("linear_num_value_heads", 1, kMaxHeads).value_or(32),
                         .value_size = config.integer("linear_value_head_dim", 1, kMaxHeadSize).value_or(128),
                         .taps = config.integer("linear_conv_kernel_dim", 2, kMaxTaps).value_or(4)};
  if (state.value_heads % state.key_heads != 0) {
    config.refuse(ErrorCode::bad_checkpoint, "linear_num_value_heads",
                  "it must be a multiple of linear_num_key_heads");
  }
  return state;
}

Projection input_projection(const Decoder& decoder, const Site& site, const char* name, int outputs) {
  return decoder.binder.projection(site.prefix + "linear_attn.in_proj_" + name, {outputs, decoder.hidden},
                                   {site.norm.weight});
}

std::vector<Projection> separate_inputs(const Decoder& decoder, const Site& site, const DeltaShape& state) {
  return {input_projection(decoder, site, "qkv", state.channels()),
          input_projection(decoder, site, "z", state.value_heads * state.value_size),
          input_projection(decoder, site, "b", state.value_heads),
          input_projection(decoder, site, "a", state.value_heads)};
}

/// Gives the `parts` q, k, v and z, which have only updates, their rows of the sorted matrices.
std::vector<Projection> with_weights(std::vector<Projection> parts, const WeightPtr& qkv,
                                     const WeightPtr& z) {
  int first = 0;
  for (Projection& part : std::span(parts).first(3)) {
    part.weight = select_rows(qkv, qkv->rows(), first, part.updates[0].up->rows());
    first += part.weight->rows();
  }
  parts.back().weight = z;
  return parts;
}

/// Qwen3-Next has [q | k | v | z] for one key head after another, and likewise [b | a]. GGUF files have the
/// first of these sorted out.
std::vector<Projection> grouped_inputs(const Decoder& decoder, const Site& site, const DeltaShape& state) {
  const int heads = state.value_heads / state.key_heads;
  const int key = state.key_size;
  const int values = heads * state.value_size;
  const int group = 2 * (key + values);
  const auto has = [&](const char* name) {
    return decoder.binder.has(site.prefix + "linear_attn.in_proj_" + name);
  };
  const auto sorted_out = [&](const Projection& qkvz) {
    return std::vector{select_outputs(qkvz, group, 0, key), select_outputs(qkvz, group, key, key),
                       select_outputs(qkvz, group, 2 * key, values),
                       select_outputs(qkvz, group, 2 * key + values, values)};
  };
  std::vector<Projection> inputs;
  if (has("qkv.weight") && !has("qkvz.weight")) {
    inputs = {input_projection(decoder, site, "qkv", state.channels()),
              input_projection(decoder, site, "z", state.key_heads * values)};
    // An adapter knows only the grouped matrix.
    const Projection qkvz{.updates =
                              decoder.binder.updates(site.prefix + "linear_attn.in_proj_qkvz",
                                                     {int64_t{state.key_heads} * group, decoder.hidden})};
    if (!qkvz.updates.empty()) inputs = with_weights(sorted_out(qkvz), inputs[0].weight, inputs[1].weight);
  } else {
    inputs = sorted_out(input_projection(decoder, site, "qkvz", state.key_heads * group));
  }
  const Projection ba = input_projection(decoder, site, "ba", 2 * state.value_heads);
  inputs.push_back(select_outputs(ba, 2 * heads, 0, heads));
  inputs.push_back(select_outputs(ba, 2 * heads, heads, heads));
  return inputs;
}

}  // namespace

bool has_ones_added(const JsonField& config, const Binder& binder) {
  const DeltaShape state = read_state(config);
  for (int i = 0; i < config.integer("num_hidden_layers", 1, kMaxLayers).value_or(0); ++i) {
    if (binder.has(layer_prefix(i) + "linear_attn.conv1d.weight", {state.channels(), state.taps, 1}))
      return true;
  }
  return false;
}

DeltaMixer bind_delta(const Decoder& decoder, const Site& site, DeltaInputs inputs) {
  Binder& binder = decoder.binder;
  const DeltaShape state = read_state(decoder.config);
  const std::string prefix = site.prefix + "linear_attn.";
  return {
      .inputs = (inputs == DeltaInputs::grouped ? grouped_inputs : separate_inputs)(decoder, site, state),
      .delta = op::GatedDelta{.shape = state,
                              .convolution = bind_causal_convolution(binder, prefix + "conv1d",
                                                                     state.channels(), state.taps, false),
                              .decay_log = binder.vector(prefix + "A_log", {state.value_heads}, -2),
                              .decay_bias = binder.vector(prefix + "dt_bias", {state.value_heads}, 0),
                              // The one norm that is not centred on zero.
                              .norm = RmsNorm{binder.vector(prefix + "norm.weight", {state.value_size}, 1),
                                              decoder.epsilon}},
      .output = binder.projection(prefix + "out_proj",
                                  {decoder.hidden, int64_t{state.value_heads} * state.value_size},
                                  {.role = Role::mixer_output})};
}

std::vector<bool> delta_layers(const Decoder& decoder, const std::vector<std::string>& attention) {
  if (auto listed = decoder.layers_of_kind("linear_attention", attention)) return std::move(*listed);
  const int interval = decoder.config.integer("full_attention_interval", 1, kMaxLayers).value_or(4);
  std::vector<bool> is_delta(decoder.layers);
  for (int i = 0; i < decoder.layers; ++i) is_delta[i] = (i + 1) % interval != 0;
  return is_delta;
}

}  // namespace ingot
