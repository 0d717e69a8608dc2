// The weights and small plans of harness.hpp.
#include <cmath>

#include "checkpoint/random_weight.hpp"
#include "checkpoint/views.hpp"
#include "device/harness.hpp"

namespace ingot::test {
namespace {

/// A weight's values follow from its name, which must not depend on which tests ran before.
std::string fresh_name() {
  static const testing::TestInfo* test = nullptr;
  static int count = 0;
  if (const auto* current = testing::UnitTest::GetInstance()->current_test_info(); current != test) {
    test = current;
    count = 0;
  }
  return "weight " + std::to_string(count++);
}

}  // namespace

WeightPtr table(int rows, int columns, WeightFormat format) {
  return random_weight(fresh_name(), rows, columns, format, {.spread = 1});
}

WeightPtr small_integers(int columns) {
  return computed("integers", kVocabulary, columns, FloatType::bf16, [columns] {
    std::vector<float> values(static_cast<size_t>(kVocabulary) * columns);
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(mix_bits(i + 1) % 3) - 1;
    return values;
  });
}

Projection projection(int rows, int columns, WeightFormat format, bool bias) {
  const float spread = 1 / std::sqrt(static_cast<float>(columns));
  return {random_weight(fresh_name(), rows, columns, format, {.spread = spread}),
          bias ? random_weight(fresh_name(), 1, rows, {format.type}, {.spread = 0.5F}) : nullptr};
}

RmsNorm norm(int width) {
  return {random_weight(fresh_name(), 1, width, kBf16, {.mean = 1, .spread = 0.2F}), 0.05F};
}

AttentionOptions attention_options(int heads, int kv_heads, int head_size, int window) {
  AttentionOptions options{heads, kv_heads, head_size, window, 2 / std::sqrt(static_cast<float>(head_size))};
  for (int i = 0; i < head_size; i += 2) {
    options.rope.frequencies.push_back(
        std::pow(1e4F, static_cast<float>(-i) / static_cast<float>(head_size)));
  }
  return options;
}

op::Experts experts(int count, int chosen, int width, int inner_width, WeightFormat format, bool bias) {
  return {.router = {projection(count, width, kBf16, bias), chosen},
          .gate = projection(count * inner_width, width, format, bias),
          .up = projection(count * inner_width, width, format, bias),
          .down = projection(count * width, inner_width, format, bias)};
}

Value delta_layer(PlanBuilder& builder, Value x, int width, const DeltaShape& sizes, WeightFormat format) {
  const auto values = [](int rows, int columns, float mean, float spread) {
    return random_weight(fresh_name(), rows, columns, kBf16, {mean, spread});
  };
  // The means keep a first query from being orthogonal to its key, which would leave only rounding errors.
  const int channels = sizes.channels();
  const std::vector<Projection> parts{
      {projection(channels, width, format).weight, values(1, channels, 1, 0.5F)},
      projection(sizes.value_heads * sizes.value_size, width, format),
      projection(2 * sizes.value_heads, width)};
  // Some heads forget within a token or two, and some over hundreds.
  const op::GatedDelta delta{.shape = sizes,
                             .convolution = Convolution{values(channels, sizes.taps, 0.3F, 0.4F)},
                             .decay_log = values(1, sizes.value_heads, -2, 2),
                             .decay_bias = values(1, sizes.value_heads, 0, 1),
                             .norm = {norm(sizes.value_size).weight, 1e-4F}};
  return builder.gated_delta(builder.linear(x, parts), delta);
}

Plan finish(PlanBuilder& builder, Value x, int width) {
  return builder.finish(builder.linear(builder.to_head(x), {projection(kVocabulary, width)}));
}

Plan attention_plan(const AttentionOptions& options, WeightPtr embedding) {
  const int width = embedding->columns();
  PlanBuilder b;
  const int heads = (options.gated ? 2 : 1) * options.heads + 2 * options.kv_heads;
  const Value qkv = b.linear(b.embed(std::move(embedding)), {projection(heads * options.head_size, width)});
  return finish(b, b.attention(qkv, options), options.heads * options.head_size);
}

Plan latent_plan(int heads, int turning, int latent) {
  constexpr int kStill = 64;
  constexpr int kValues = 40;
  AttentionOptions options = attention_options(heads, 1, turning);
  options.head_size = turning + latent;
  options.latent = latent;
  options.value_norm = norm(latent);
  options.scale = 1 / std::sqrt(static_cast<float>(options.head_size));
  PlanBuilder b;
  const Value x = b.embed(table(kVocabulary, 64));
  const Value queries = b.head_linear(b.linear(x, {projection(heads * (turning + kStill), 64)}),
                                      {projection(heads * latent, kStill).weight, heads, turning});
  const Value mixed =
      b.attention(b.concat({queries, b.linear(x, {projection(turning + latent, 64)})}), options);
  return finish(b, b.head_linear(mixed, {projection(heads * kValues, latent).weight, heads}),
                heads * kValues);
}

Plan model_plan(WeightFormat format) {
  constexpr int kWidth = 128;
  constexpr int kInnerWidth = 192;
  PlanBuilder b;
  Value x = b.embed(table(kVocabulary, kWidth, format));
  for (const int window : {40, 0}) {
    AttentionOptions options = attention_options(2, 1, 64, window);
    options.scale /= 2;
    options.query_norm = norm(64);
    options.key_norm = norm(64);
    std::vector<Projection> parts;
    for (const int rows : {128, 64, 64}) parts.push_back(projection(rows, kWidth, format, true));
    const Value mixed = b.attention(b.linear(b.norm(x, norm(kWidth)), parts), options);
    x = b.add(x, b.linear(mixed, {projection(kWidth, 128, format)}));
    const Projection gate = projection(kInnerWidth, kWidth, format);
    const Projection up = projection(kInnerWidth, kWidth, format);
    const Value inner = b.gated_linear(b.norm(x, norm(kWidth)), gate, up, Activation::silu);
    x = b.add(x, b.linear(inner, {projection(kWidth, kInnerWidth, format)}));
    b.end_layer();
  }
  x = b.norm(b.to_head(x), norm(kWidth));
  return b.finish(b.linear(x, {projection(kVocabulary, kWidth, format)}));
}

}  // namespace ingot::test
