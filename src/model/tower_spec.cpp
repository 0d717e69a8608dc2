#include "model/tower_spec.hpp"

#include <algorithm>
#include <cmath>

namespace ingot {
namespace {

bool is_open(const op::Clamp& clamp) {
  return clamp.low == -ClippedProjection::kOpen && clamp.high == ClippedProjection::kOpen;
}

bool is_plain(const ClippedProjection& part) {
  return is_open(part.input) && is_open(part.output);
}

Value clamp(PlanBuilder& b, Value x, const op::Clamp& range) {
  return is_open(range) ? x : b.map(range, x);
}

/// One result for each part. Neighbours that clamp their input alike share that work.
std::vector<Value> project_each(PlanBuilder& b, Value x, const std::vector<ClippedProjection>& parts) {
  std::vector<Value> results;
  op::Clamp range = ClippedProjection().input;
  Value input = x;
  for (const ClippedProjection& part : parts) {
    if (part.input.low != range.low || part.input.high != range.high) input = clamp(b, x, part.input);
    range = part.input;
    results.push_back(clamp(b, b.linear(input, {part.projection}), part.output));
  }
  return results;
}

/// The parts' results side by side.
Value project(PlanBuilder& b, Value x, const std::vector<ClippedProjection>& parts) {
  if (std::all_of(parts.begin(), parts.end(), is_plain)) {
    std::vector<Projection> plain;
    for (const ClippedProjection& part : parts) plain.push_back(part.projection);
    return b.linear(x, std::move(plain));
  }
  const std::vector<Value> results = project_each(b, x, parts);
  return results.size() == 1 ? results[0] : b.concat(results);
}

Value gated(PlanBuilder& b, Value x, const ClippedProjection& gate, const ClippedProjection& up) {
  if (is_plain(gate) && is_plain(up)) {
    return b.gated_linear(x, gate.projection, up.projection, Activation::gelu_tanh);
  }
  const std::vector<Value> both = project_each(b, x, {gate, up});
  return b.gate(both[0], both[1], Activation::gelu_tanh);
}

Value lower_encoder(PlanBuilder& b, const PooledEncoder& encoder, Value x) {
  for (const PooledEncoder::Layer& layer : encoder.layers) {
    Value y = b.patch_attention(project(b, b.norm(x, layer.attention_norm), layer.qkv), layer.attention);
    x = b.add(x, b.norm(project(b, y, {layer.output}), layer.attention_output_norm));
    y = gated(b, b.norm(x, layer.mlp_norm), layer.gate, layer.up);
    x = b.add(x, b.norm(project(b, y, {layer.down}), layer.mlp_output_norm));
    b.end_layer();
  }
  return b.linear(b.norm(b.map(encoder.pool, x), encoder.norm), {encoder.projection});
}

Value lower_mlp(PlanBuilder& b, const PlainMlp& mlp, Value x) {
  return b.linear(b.map(op::Activate{mlp.activation}, b.linear(x, {mlp.up})), {mlp.down});
}

Value lower_layer(PlanBuilder& b, const PlainLayer& layer, const op::PatchAttention& attention, Value x) {
  const Value qkv = b.linear(b.map(layer.attention_norm, x), layer.qkv);
  x = b.add(x, b.linear(b.patch_attention(qkv, attention), {layer.output}));
  return b.add(x, lower_mlp(b, layer.mlp, b.map(layer.mlp_norm, x)));
}

Value lower_encoder(PlanBuilder& b, const MergingEncoder& encoder, Value x) {
  std::vector<Value> features(1);
  for (int i = 0; i < std::ssize(encoder.layers); ++i) {
    x = lower_layer(b, encoder.layers[i], encoder.attention, x);
    for (const auto& [tapped, merger] : encoder.taps) {
      if (tapped == i) features.push_back(lower_mlp(b, merger.mlp, b.map(merger.norm, b.join(x))));
    }
    b.end_layer();
  }
  features[0] = lower_mlp(b, encoder.merger.mlp, b.join(b.map(encoder.merger.norm, x)));
  return features.size() == 1 ? features[0] : b.concat(features);
}

Value lower_encoder(PlanBuilder& b, const SiglipEncoder& encoder, Value x) {
  for (const PlainLayer& layer : encoder.layers) {
    x = lower_layer(b, layer, encoder.attention, x);
    b.end_layer();
  }
  x = b.map(encoder.norm, x);
  x = encoder.pooled_norm ? b.norm(b.map(op::Pool{}, x), *encoder.pooled_norm) : b.join(x);
  return b.linear(x, {encoder.projection});
}

Value lower_encoder(PlanBuilder& b, const GatedEncoder& encoder, Value x) {
  x = b.norm(x, encoder.input_norm);
  for (const GatedEncoder::Layer& layer : encoder.layers) {
    const Value qkv = b.linear(b.norm(x, layer.attention_norm), layer.qkv);
    x = b.add(x, b.linear(b.patch_attention(qkv, encoder.attention), {layer.output}));
    Value y = b.norm(x, layer.mlp_norm);
    if (encoder.activation == Activation::gelu_erf) {
      const Value gate = b.linear(y, {layer.gate});
      y = b.gate(gate, b.linear(y, {layer.up}), encoder.activation);
    } else {
      y = b.gated_linear(y, layer.gate, layer.up, encoder.activation);
    }
    x = b.add(x, b.linear(y, {layer.down}));
    b.end_layer();
  }
  return lower_mlp(b, encoder.mlp, b.linear(b.join(b.norm(x, encoder.norm)), {encoder.merger}));
}

Value lower_encoder(PlanBuilder& b, const NoEncoder& encoder, Value x) {
  return b.linear(b.norm(b.map(encoder.position_norm, x), encoder.norm), {encoder.projection});
}

}  // namespace

int Squares::tiles_along(int most_tokens) const {
  const int tiles = most_tokens / tokens - 1;  // One square is the whole image.
  return static_cast<int>(std::sqrt(std::max(tiles, 1)));
}

int TowerSpec::deep_layers() const {
  const auto* merging = std::get_if<MergingEncoder>(&encoder);
  return merging != nullptr ? static_cast<int>(merging->taps.size()) : 0;
}

void lower(PlanBuilder& b, const TowerSpec& tower) {
  Value x = b.begin_tower(tower.shape, tower.patches);
  if (tower.patch_norm) x = b.map(*tower.patch_norm, x);
  x = b.linear(x, {tower.embedding});
  if (tower.embedding_norm) x = b.map(*tower.embedding_norm, x);
  if (tower.locate) x = b.map(*tower.locate, x);
  b.end_tower(std::visit([&](const auto& encoder) { return lower_encoder(b, encoder, x); }, tower.encoder));
}

}  // namespace ingot
