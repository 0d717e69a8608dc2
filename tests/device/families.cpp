// Small plans in the manner of each family.
#include "device/harness.hpp"

namespace ingot::test {
namespace {

constexpr int kModelWidth = 128;
constexpr int kInner = 64;

/// Writes the pieces that the families share. Each piece draws its weights in a fixed order.
class Sketch : public PlanBuilder {
 public:
  explicit Sketch(WeightFormat format) : format_(format), routing_(embed(table(kVocabulary, kModelWidth))) {}

  Value normed(Value x) { return norm(x, test::norm(kModelWidth)); }
  Value project(Value x, int rows, int columns = kModelWidth) {
    return linear(x, {projection(rows, columns, format_)});
  }

  Value attend(Value x, AttentionOptions options) {
    const int width = options.heads * options.head_size;
    options.scale /= 2;
    std::vector<Projection> parts{projection(width, kModelWidth, format_)};
    if (options.shared_cache < 0) {
      parts.push_back(projection(options.kv_heads * options.head_size, kModelWidth, format_));
      // Where values are normed, they come from the keys' weight.
      parts.push_back(options.value_norm.weight
                          ? parts.back()
                          : projection(parts.back().weight->rows(), kModelWidth, format_));
    }
    if (options.gated) parts.push_back(projection(width, kModelWidth, format_));
    return project(attention(linear(x, parts), options), kModelWidth, width);
  }

  Value mlp(Value x, Activation activation) {
    const Projection gate = projection(kInner, kModelWidth, format_);
    const Projection up = projection(kInner, kModelWidth, format_);
    return project(gated_linear(x, gate, up, activation), kModelWidth, kInner);
  }

  Value routed(Value x, const op::Experts& op) { return experts(x, routing_, op); }

  Plan end(Value x, const WeightPtr& head, float soft_cap = 0) {
    return finish(linear(normed(to_head(x)), {{head}}, soft_cap));
  }

 private:
  WeightFormat format_;
  Value routing_;
};

}  // namespace

Plan gpt_oss_plan(WeightFormat format) {
  Sketch b(format);
  Value x = b.embed(table(kVocabulary, kModelWidth, format));
  for (const int window : {24, 0}) {
    AttentionOptions options = attention_options(4, 1, 64, window);
    options.sinks = table(1, 4);
    x = b.add(x, b.attend(b.normed(x), options));
    op::Experts op = experts(6, 2, kModelWidth, kInner, format, true);
    op.activation = Activation::clamped_swiglu;
    op.limit = 2;
    x = b.add(x, b.routed(b.normed(x), op));
    b.end_layer();
  }
  return b.end(x, projection(kVocabulary, kModelWidth, format).weight);
}

Plan gemma_plan(WeightFormat format) {
  constexpr int kLayers = 3;
  Sketch b(format);
  const WeightPtr tied = projection(kVocabulary, kModelWidth, format).weight;
  Value x = b.embed(tied, 11.3125F);
  Value extras = b.project(x, kLayers * kInner);
  extras = b.norm(extras, norm(kInner));
  extras = b.add(extras, b.embed(table(kVocabulary, kLayers * kInner, format)), 0.7071F);
  for (int layer = 0; layer < kLayers; ++layer) {
    AttentionOptions options = layer == 1 ? attention_options(2, 1, 128) : attention_options(2, 1, 64, 24);
    options.query_norm = norm(options.head_size);
    options.key_norm = norm(options.head_size);
    options.value_norm = norm(options.head_size);
    options.shared_cache = layer == 2 ? 0 : -1;
    x = b.add(x, b.normed(b.attend(b.normed(x), options)));
    Value fed = b.mlp(b.normed(x), Activation::gelu_tanh);
    if (layer == 1) {
      op::Experts op = experts(8, 3, kModelWidth, kInner, format);
      op.activation = Activation::gelu_tanh;
      op.router.scales = norm(8).weight;
      fed = b.normed(fed);
      fed = b.add(fed, b.normed(b.routed(b.normed(x), op)));
    }
    x = b.add(x, b.normed(fed));
    const Value extra = b.gate(b.project(x, kInner), extras, Activation::gelu_tanh, layer * kInner);
    x = b.add(x, b.normed(b.project(extra, kModelWidth, kInner)), 0.8F);
    b.end_layer();
  }
  return b.end(x, tied, 3);
}

Plan hybrid_plan(WeightFormat format) {
  Sketch b(format);
  Value x = b.embed(table(kVocabulary, kModelWidth, format));
  for (int layer = 0; layer < 3; ++layer) {
    if (layer == 1) {
      AttentionOptions options = attention_options(2, 1, 64);
      options.query_norm = norm(64);
      options.key_norm = norm(64);
      options.rope.frequencies.resize(8);
      options.gated = true;
      x = b.add(x, b.attend(b.normed(x), options));
    } else {
      x = b.add(x,
                b.project(delta_layer(b, b.normed(x), kModelWidth, {2, 32, 4, 32, 4}, format), kModelWidth));
    }
    const Value normed = b.normed(x);
    Value fed = b.mlp(normed, Activation::silu);
    if (layer > 0) {
      fed = b.gate(b.project(normed, 1), fed, Activation::sigmoid);
      fed = b.add(b.routed(normed, experts(8, 2, kModelWidth, kInner, format)), fed);
    }
    x = b.add(x, fed);
    b.end_layer();
  }
  return b.end(x, projection(kVocabulary, kModelWidth, format).weight);
}

}  // namespace ingot::test
