#include "model/spec.hpp"

#include <fmt/core.h>

namespace ingot {
namespace {

Value lower_part(PlanBuilder& b, const SoftmaxAttention& attention, Value x) {
  const Value qkv = b.linear(x, {attention.query, attention.key, attention.value});
  return b.linear(b.attention(qkv, attention.options), {attention.output});
}

Value lower_part(PlanBuilder& b, const GatedMlp& mlp, Value x) {
  return b.linear(b.gated_linear(x, mlp.gate, mlp.up, mlp.activation), {mlp.down});
}

template <class Part>
Value add_residual(PlanBuilder& b, Value x, const RmsNorm& norm, const Part& part) {
  const Value normed = b.norm(x, norm);
  return b.add(x, std::visit([&](const auto& kind) { return lower_part(b, kind, normed); }, part));
}

std::string describe_part(const SoftmaxAttention& attention) {
  const AttentionOptions& options = attention.options;
  std::string text = fmt::format("attention ({} heads of {}, {} key/value heads", options.heads,
                                 options.head_size, options.kv_heads);
  if (options.window > 0) text += fmt::format(", window {}", options.window);
  if (options.query_norm.weight) text += ", query and key norms";
  if (attention.query.bias) text += ", biases";
  return text + ")";
}

std::string describe_part(const GatedMlp& mlp) {
  return fmt::format("gated MLP ({}{})", mlp.gate.weight->rows(), mlp.gate.bias ? ", biases" : "");
}

}  // namespace

Plan lower(const ModelSpec& spec) {
  PlanBuilder b;
  Value x = b.embed(spec.embedding);
  for (const Layer& layer : spec.layers) {
    x = add_residual(b, x, layer.mixer_norm, layer.mixer);
    // Nothing mixes rows after this, so the rest runs only on those whose logits are wanted.
    if (&layer == &spec.layers.back()) x = b.begin_head(x);
    x = add_residual(b, x, layer.feed_forward_norm, layer.feed_forward);
    b.end_layer();
  }
  return b.finish(b.linear(b.norm(x, spec.final_norm), {spec.head}));
}

std::string describe(const Layer& layer) {
  const auto part = [](const auto& kind) { return describe_part(kind); };
  return std::visit(part, layer.mixer) + ", " + std::visit(part, layer.feed_forward);
}

}  // namespace ingot
