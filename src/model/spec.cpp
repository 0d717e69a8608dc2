#include "model/spec.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "checkpoint/views.hpp"

namespace ingot {
namespace {

// Devices fuse only neighbours, so wherever it can, a node directly follows the one that makes its input.

struct PartInput {
  Value normed = 0;
  Value residual = 0;
};

Value lower_part(PlanBuilder& b, const SoftmaxAttention& attention, PartInput x) {
  std::optional<Value> blocks;
  if (const auto& indexer = attention.indexer)
    blocks = b.choose_blocks(b.linear(x.normed, {indexer->input}), indexer->choose, attention.options);
  const Value mixed = b.attention(b.linear(x.normed, attention.inputs), attention.options, blocks);
  return b.linear(mixed, {attention.output});
}

Value latent_key(PlanBuilder& b, const LatentAttention& attention, Value x) {
  return b.linear(x, {attention.turning_key, attention.latent});
}

Value lower_part(PlanBuilder& b, const LatentAttention& attention, PartInput x) {
  // The projections of x are neighbours, so that a GPU can run them together.
  Value y = x.normed;
  if (attention.query_latent.weight) y = b.norm(b.linear(y, {attention.query_latent}), attention.query_norm);
  const Value key = latent_key(b, attention, x.normed);
  y = b.head_linear(b.linear(y, {attention.queries}), attention.to_latent);
  y = b.attention(b.concat({y, key}), attention.options);
  return b.linear(b.head_linear(y, attention.to_values), {attention.output});
}

Value lower_part(PlanBuilder& b, const DeltaMixer& mixer, PartInput x) {
  return b.linear(b.gated_delta(b.linear(x.normed, mixer.inputs), mixer.delta), {mixer.output});
}

Value lower_part(PlanBuilder& b, const MambaMixer& mixer, PartInput x) {
  return b.linear(b.mamba(b.linear(x.normed, mixer.inputs), mixer.mamba), {mixer.output});
}

Value lower_part(PlanBuilder& b, const ConvolutionMixer& mixer, PartInput x) {
  return b.linear(b.gated_convolution(b.linear(x.normed, {mixer.input}), mixer.convolution), {mixer.output});
}

Value lower_part(PlanBuilder& b, const GatedMlp& mlp, PartInput x) {
  return b.linear(b.gated_linear(x.normed, mlp.gate, mlp.up, mlp.activation), {mlp.down});
}

bool has_updates(const op::Experts::Shared& shared) {
  return std::ranges::any_of(std::array{&shared.inner.gate, &shared.inner.up, &shared.down, &shared.logit},
                             [](const Projection* part) { return !part->updates.empty(); });
}

Value lower_part(PlanBuilder& b, const op::Experts& experts, PartInput x) {
  if (!experts.shared || !has_updates(*experts.shared)) return b.experts(x.normed, x.normed, experts);
  // Only ops of its own can update the shared expert.
  op::Experts routed = experts;
  const auto [inner, down, logit] = *std::exchange(routed.shared, std::nullopt);
  Value shared = lower_part(b, GatedMlp{inner.gate, inner.up, down, inner.activation}, x);
  if (logit.weight) shared = b.gate(b.linear(x.normed, {logit}), shared, Activation::sigmoid);
  return b.add(shared, b.experts(x.normed, x.normed, routed));
}

Value lower_part(PlanBuilder& b, const MlpBesideExperts& both, PartInput x) {
  const Value dense = lower_part(b, both.mlp, x);
  const Value router_input = b.norm(x.residual, both.router_norm);
  const Value routed = b.experts(b.norm(x.residual, both.experts_norm), router_input, both.experts);
  const Value normed = b.norm(routed, both.experts_output_norm);
  return b.add(b.norm(dense, both.mlp_output_norm), normed);
}

Value lower_part(PlanBuilder& b, const LatentExperts& latent, PartInput x) {
  const Value shared = lower_part(b, latent.shared, x);
  const Value routed = b.experts(b.linear(x.normed, {latent.down}), x.normed, latent.experts);
  return b.add(shared, b.linear(routed, {latent.up}));
}

/// What a mixer or a feed-forward adds to the residual `x`.
template <class Part>
Value lower_branch(PlanBuilder& b, Value x, const RmsNorm& norm, const Part& part,
                   const RmsNorm& output_norm) {
  const PartInput input{b.norm(x, norm), x};
  const Value y = std::visit([&](const auto& kind) { return lower_part(b, kind, input); }, part);
  return output_norm.weight ? b.norm(y, output_norm) : y;
}

struct StreamsRead {
  Value input = 0;
  Value logits = 0;  // for `op::WriteStreams`
};

StreamsRead lower_read(PlanBuilder& b, Value x, int streams, const RmsNorm& norm, const StreamGates& gates) {
  // One division of the norm's gain serves all three: that of each product, and that of the mean.
  const WeightPtr gain = adjusted(norm.weight, 1 / static_cast<float>(streams), 0);
  const Value normed = b.norm(x, {gain, norm.epsilon}, streams);
  std::vector<Projection> parts{gates.down};
  if (gates.inject.weight) parts.push_back(gates.inject);
  const Value low = b.linear(normed, std::move(parts));
  const Value inner = b.activate(low, {Activation::silu, gates.inject.weight ? streams : 0});
  return {b.read_streams(b.linear(inner, {gates.up}), normed, streams), low};
}

/// Several residual streams `x` after a mixer or a feed-forward.
template <class Part>
Value lower_on_streams(PlanBuilder& b, Value x, int streams, const RmsNorm& norm, const StreamGates& gates,
                       const Part& part) {
  const StreamsRead read = lower_read(b, x, streams, norm, gates);
  const Value y = std::visit([&](const auto& kind) { return lower_part(b, kind, {read.input, x}); }, part);
  return b.write_streams(x, y, read.logits);
}

Value lower_ngrams(PlanBuilder& b, const NgramInput& ngrams, Value x, int streams) {
  const Value rows = b.ngram_embed(ngrams.rows);
  const Value keys = b.norm(b.linear(rows, {ngrams.keys}), ngrams.key_norm, streams);
  const Value value = b.linear(rows, {ngrams.value});
  const Value matched = b.match_streams(b.norm(x, ngrams.query_norm, streams), keys, value);
  const Value normed = b.norm(matched, ngrams.convolution_norm, streams);
  return b.add(x, b.add(matched, b.dilated_convolution(normed, ngrams.convolution, ngrams.dilation)));
}

Value lower_layer_inputs(PlanBuilder& b, const LayerInputs& inputs, Value embedded) {
  const Value projected = b.norm(b.linear(embedded, {inputs.projection}), inputs.norm);
  const auto width = static_cast<float>(inputs.norm.weight->columns());
  return b.add(projected, b.embed(inputs.table, std::sqrt(width)), std::sqrt(0.5F));
}

Value lower_input_gate(PlanBuilder& b, const LayerInputGate& part, Value x, Value layer_inputs, int layer) {
  const Value gated =
      b.gate(b.linear(x, {part.gate}), layer_inputs, Activation::gelu_tanh, layer * part.gate.weight->rows());
  return b.norm(b.linear(gated, {part.projection}), part.norm);
}

Value lower_draft_input(PlanBuilder& b, const DraftLayer& draft, Value previous, Value embedded) {
  const Value hidden = b.norm(previous, draft.hidden_norm);
  return b.linear(b.concat({b.norm(embedded, draft.embedding_norm), hidden}), {draft.projection});
}

/// All that the draft layer must do for the decoder's rows: fill its cache. `x` is what its mixer reads.
void lower_draft_cache(PlanBuilder& b, const Mixer& mixer, Value x) {
  const auto store = [&](Value entries, AttentionOptions options) {
    options.heads = 0;
    options.gated = false;
    b.attention(entries, options);
  };
  if (const auto* latent = std::get_if<LatentAttention>(&mixer))
    return store(latent_key(b, *latent, x), latent->options);
  const auto& attention = std::get<SoftmaxAttention>(mixer);
  if (const auto& indexer = attention.indexer) {
    const int outputs = indexer->input.weight->rows();
    const int size = attention.options.index.key_size;
    const Value key = b.linear(x, {select_outputs(indexer->input, outputs, outputs - size, size)});
    b.choose_blocks(key, {.chosen = indexer->choose.chosen, .key_norm = indexer->choose.key_norm},
                    attention.options);
  }
  store(b.linear(x, {attention.inputs[1], attention.inputs[2]}), attention.options);
}

/// Returns the draft graph's logits.
Value lower_draft(PlanBuilder& b, const ModelSpec& spec, const DraftLayer& draft, Value previous) {
  const Layer& layer = draft.layer;
  Value x = lower_draft_input(b, draft, previous, b.embed(spec.embedding, spec.embedding_scale));
  x = b.add(x, lower_branch(b, x, layer.mixer_norm, layer.mixer, {}));
  x = b.add(x, lower_branch(b, x, layer.feed_forward_norm, layer.feed_forward, {}));
  const Value normed = b.norm(x, draft.norm);
  b.keep(normed);
  return b.linear(normed, {spec.head}, spec.soft_cap);
}

/// Lowers the draft layer of a model with several residual streams. The decoder and the draft graph share
/// its weights.
class DraftOnStreams {
 public:
  DraftOnStreams(const ModelSpec& spec, const DraftLayer& draft)
      : spec_(spec),
        draft_(draft),
        by_stream_{
            stack_rows(draft.hidden_projection->name(), std::vector(spec.streams, draft.hidden_projection)),
            spec.streams} {}

  /// `x` is the last layer's result.
  void fill_cache(PlanBuilder& b, Value x, Value embedded) const {
    const Layer& layer = draft_.layer;
    const Value streams = start(b, b.previous(x), embedded);
    const StreamGates gates{layer.mixer_gates.down, layer.mixer_gates.up};
    lower_draft_cache(b, layer.mixer, lower_read(b, streams, spec_.streams, layer.mixer_norm, gates).input);
  }

  Value logits(PlanBuilder& b, Value previous) const {
    const Layer& layer = draft_.layer;
    const int streams = spec_.streams;
    Value x = start(b, previous, b.embed(spec_.embedding, spec_.embedding_scale));
    x = lower_on_streams(b, x, streams, layer.mixer_norm, layer.mixer_gates, layer.mixer);
    x = lower_on_streams(b, x, streams, layer.feed_forward_norm, layer.feed_forward_gates,
                         layer.feed_forward);
    const Value mixed = lower_read(b, x, streams, draft_.norm, draft_.gates).input;
    b.keep(x);
    return b.linear(mixed, {spec_.head}, spec_.soft_cap);
  }

 private:
  Value start(PlanBuilder& b, Value previous, Value embedded) const {
    const Value token = b.linear(b.norm(embedded, draft_.embedding_norm), {draft_.projection});
    const Value tokens = b.concat(std::vector(spec_.streams, token));
    const Value hidden = b.norm(previous, draft_.hidden_norm, draft_.hidden_norm_groups);
    return b.add(b.head_linear(hidden, by_stream_), tokens);
  }

  const ModelSpec& spec_;
  const DraftLayer& draft_;
  op::HeadLinear by_stream_;
};

/// As `lower_layers`, for a model with several residual streams, which each start as `embedded`.
Value lower_streams(PlanBuilder& b, const ModelSpec& spec, Value embedded) {
  const int streams = spec.streams;
  Value x = b.concat(std::vector(streams, embedded));
  for (const Layer& layer : spec.layers) {
    if (layer.ngrams) x = lower_ngrams(b, *layer.ngrams, x, streams);
    x = lower_on_streams(b, x, streams, layer.mixer_norm, layer.mixer_gates, layer.mixer);
    if (&layer == &spec.layers.back() && !spec.draft) x = b.to_head(x);
    x = lower_on_streams(b, x, streams, layer.feed_forward_norm, layer.feed_forward_gates,
                         layer.feed_forward);
    b.end_layer();
  }
  std::optional<DraftOnStreams> draft;
  if (spec.draft) {
    draft.emplace(spec, *spec.draft).fill_cache(b, x, embedded);
    x = b.to_head(x);
  }
  const Value mixed = lower_read(b, x, streams, spec.final_norm, spec.final_gates).input;
  const Value logits = b.linear(mixed, {spec.head}, spec.soft_cap);
  return draft ? draft->logits(b, b.begin_draft(logits)) : logits;
}

std::string describe_part(const SoftmaxAttention& attention) {
  const AttentionOptions& options = attention.options;
  std::string text = fmt::format("attention ({} heads of {}, {} key/value heads", options.heads,
                                 options.head_size, options.kv_heads);
  if (options.shared_cache >= 0) text += " of an earlier layer";
  if (options.window > 0) text += fmt::format(", window {}", options.window);
  if (options.query_norm.weight) text += ", query and key norms";
  if (options.sinks) text += ", sinks";
  if (options.gated) text += ", gated";
  if (attention.indexer)
    text += fmt::format(", the best {} blocks of {}", attention.indexer->choose.chosen, options.index.tokens);
  if (attention.inputs[0].bias) text += ", biases";
  return text + ")";
}

std::string describe_part(const LatentAttention& attention) {
  const AttentionOptions& options = attention.options;
  return fmt::format("latent attention ({} heads, a latent of {} and {} channels of RoPE)", options.heads,
                     options.latent, options.head_size - options.latent);
}

std::string describe_part(const DeltaMixer& mixer) {
  const DeltaShape& shape = mixer.delta.shape;
  return fmt::format("gated delta ({} value heads of {}, {} key heads of {})", shape.value_heads,
                     shape.value_size, shape.key_heads, shape.key_size);
}

std::string describe_part(const MambaMixer& mixer) {
  const DeltaShape& shape = mixer.mamba.recurrence.shape;
  return fmt::format("Mamba-2 ({} heads of {}, {} groups with a state of {})", shape.value_heads,
                     shape.value_size, shape.key_heads, shape.key_size);
}

std::string describe_part(const ConvolutionMixer& mixer) {
  return fmt::format("gated convolution ({} taps)", mixer.convolution.weights->columns());
}

std::string describe_part(const GatedMlp& mlp) {
  return fmt::format("{}MLP ({}{})", mlp.gate.weight ? "gated " : "", mlp.up.weight->rows(),
                     mlp.up.bias ? ", biases" : "");
}

std::string describe_part(const op::Experts& experts) {
  std::string text = fmt::format("{} of {} experts ({}{})", experts.router.chosen, experts.count(),
                                 experts.inner_width(), experts.up.bias ? ", biases" : "");
  if (experts.shared) text += fmt::format(" and a shared one ({})", experts.shared->down.weight->columns());
  return text;
}

std::string describe_part(const MlpBesideExperts& both) {
  return describe_part(both.mlp) + " beside " + describe_part(both.experts);
}

std::string describe_part(const LatentExperts& latent) {
  return fmt::format("{} on {} channels beside {}", describe_part(latent.experts), latent.down.weight->rows(),
                     describe_part(latent.shared));
}

/// The rest of a layer, after its mixer.
Value lower_feed_forward(PlanBuilder& b, const Layer& layer, Value x, Value layer_inputs, int index) {
  Value y = lower_branch(b, x, layer.feed_forward_norm, layer.feed_forward, layer.feed_forward_output_norm);
  if (layer.input_gate) {
    x = b.add(x, y);
    y = lower_input_gate(b, *layer.input_gate, x, layer_inputs, index);
  }
  return b.add(x, y, layer.scale);
}

/// The logits of a model with one residual stream, and then those of its draft graph if it has one.
Value lower_layers(PlanBuilder& b, const ModelSpec& spec, Value embedded) {
  Value x = embedded;
  Value layer_inputs = spec.layer_inputs ? lower_layer_inputs(b, *spec.layer_inputs, x) : 0;
  auto last_mixer = static_cast<int>(spec.layers.size()) - 1;
  while (last_mixer > 0 && !spec.layers[last_mixer].mixer_norm.weight) --last_mixer;
  for (int i = 0; i < std::ssize(spec.layers); ++i) {
    const Layer& layer = spec.layers[i];
    if (layer.mixer_norm.weight)
      x = b.add(x, lower_branch(b, x, layer.mixer_norm, layer.mixer, layer.mixer_output_norm));
    // Nothing mixes rows after this, so the rest runs only on those whose logits are wanted.
    if (i == last_mixer && !spec.draft) {
      x = b.to_head(x);
      if (spec.layer_inputs) layer_inputs = b.to_head(layer_inputs);
    }
    if (layer.feed_forward_norm.weight) x = lower_feed_forward(b, layer, x, layer_inputs, i);
    if (spec.tower && i < spec.tower->deep_layers()) {
      x = b.image_rows(x, {.first_column = (i + 1) * spec.embedding->columns(), .adds = true});
    }
    b.end_layer();
  }
  if (const auto& draft = spec.draft) {
    const Value input = lower_draft_input(b, *draft, b.previous(b.norm(x, spec.final_norm)), embedded);
    lower_draft_cache(b, draft->layer.mixer, b.norm(input, draft->layer.mixer_norm));
    x = b.to_head(x);
  }
  const Value logits = b.linear(b.norm(x, spec.final_norm), {spec.head}, spec.soft_cap);
  return spec.draft ? lower_draft(b, spec, *spec.draft, b.begin_draft(logits)) : logits;
}

/// Passes each matrix that has a row for each output through `view`.
template <class View>
Projection with_rows(Projection projection, const View& view) {
  if (projection.weight) projection.weight = view(projection.weight);
  for (LowRank& update : projection.updates) update.up = view(update.up);
  return projection;
}

}  // namespace

Projection select_outputs(const Projection& projection, int period, int first, int count) {
  Projection selected =
      with_rows(projection, [&](const WeightPtr& rows) { return select_rows(rows, period, first, count); });
  if (projection.bias) selected.bias = select_columns(projection.bias, period, first, count);
  return selected;
}

Projection reorder_outputs(const Projection& projection, const std::vector<int>& order) {
  return with_rows(projection, [&](const WeightPtr& rows) { return reorder_rows(rows, 0, 1, order); });
}

Plan lower(const ModelSpec& spec) {
  PlanBuilder b;
  if (spec.tower) lower(b, *spec.tower);
  Value x = b.embed(spec.embedding, spec.embedding_scale);
  if (spec.tower) x = b.image_rows(x, {});
  Plan plan = b.finish(spec.streams > 1 ? lower_streams(b, spec, x) : lower_layers(b, spec, x));
  plan.longest_short = spec.longest_short;
  // The draft graph shares the head, but guesses without adapters.
  if (plan.draft) std::get<op::Linear>(plan.draft->nodes.back().op).parts[0].updates.clear();
  return plan;
}

std::string describe(const Layer& layer) {
  const auto part = [](const auto& kind) { return describe_part(kind); };
  std::string text = layer.mixer_norm.weight ? std::visit(part, layer.mixer) : "";
  if (layer.feed_forward_norm.weight)
    text += (text.empty() ? "" : ", ") + std::visit(part, layer.feed_forward);
  if (layer.ngrams) {
    const Weight& table = *layer.ngrams->rows.table;
    text += fmt::format(", n-grams ({} rows of {}, read from their file)", table.rows(), table.columns());
  }
  if (const WeightPtr& inject = layer.mixer_gates.inject.weight)
    text += fmt::format(", {} residual streams", inject->rows());
  return layer.input_gate
             ? fmt::format("{}, per-layer input ({})", text, layer.input_gate->gate.weight->rows())
             : text;
}

}  // namespace ingot
