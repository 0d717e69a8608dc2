// The updates of LoRA adapters, against the interpreter. Each is as large as the product that it is added to.
#include <algorithm>
#include <tuple>

#include "checkpoint/views.hpp"
#include "device/harness.hpp"
#include "interpreter/interpreter.hpp"

namespace ingot::test {
namespace {

constexpr int kAdapters = 4;  // The last updates nothing.

/// With an update for each adapter that has a rank other than 0.
Projection adapted(Projection base, const std::vector<int>& ranks, FloatType type = FloatType::bf16) {
  for (int adapter = 0; adapter < std::ssize(ranks); ++adapter) {
    if (ranks[adapter] == 0) continue;
    base.updates.push_back({adapter, projection(ranks[adapter], base.weight->columns(), {type}).weight,
                            projection(base.weight->rows(), ranks[adapter], {type}).weight});
  }
  return base;
}

Plan with_adapters(Plan plan, int count = kAdapters) {
  plan.adapters = count;
  return plan;
}

/// Sequence 0 has an adapter, and 1 has none.
DriverOptions mixed_sequences() {
  return {.tokens = 2048, .adapters = {1, kNoAdapter, 0, 2, 0, 3, 1}};
}

std::vector<Chunk> one_row_each(int streams) {
  std::vector<Chunk> chunks;
  for (int sequence = streams - 1; sequence >= 0; --sequence) chunks.push_back({sequence, 1});
  return chunks;
}

/// Streams alone, a step of the base alone, prompts alone, and then prompts beside streams.
Steps steps_with_adapters() {
  Steps steps;
  for (const int streams : {1, 3, 17, 32, 40}) steps.push_back(one_row_each(streams));
  steps.push_back({{1, 1}, {8, 1}});
  steps.push_back({{5, 1}});
  for (const int rows : {3, 17, 40, 230}) steps.push_back({{2, rows}});
  steps.push_back({{0, 1}, {1, 1}, {3, 1}, {4, 5}, {6, 11, 2}});
  steps.push_back({{2, 1}, {1, 1}, {0, 70, 3}, {8, 37, 0}, {3, 101}, {4, 2}, {5, 33, 1}});
  steps.push_back(one_row_each(9));
  return steps;
}

Plan adapted_linear_plan(int width, const std::vector<Projection>& parts, int adapters = kAdapters) {
  PlanBuilder b;
  int outputs = 0;
  for (const Projection& part : parts) outputs += part.weight->rows();
  return with_adapters(finish(b, b.linear(b.embed(table(kVocabulary, width)), parts), outputs), adapters);
}

/// Norms before the matmuls, and residual sums after them.
Plan adapted_mlp_plan(WeightFormat format, int width, int inner_width, bool bias) {
  PlanBuilder b;
  Value x = b.embed(table(kVocabulary, width));
  for (const bool in_head : {false, true}) {
    if (in_head) x = b.to_head(x);
    const Projection gate = adapted(projection(inner_width, width, format, bias), {16, 0, 5});
    const Projection up = adapted(projection(inner_width, width, format, bias), {16, 9, 0});
    const Value inner = b.gated_linear(b.norm(x, norm(width)), gate, up, Activation::silu);
    x = b.add(x, b.linear(inner, {adapted(projection(width, inner_width, format, bias), {16, 33, 8})}));
  }
  const Projection head = adapted(projection(kVocabulary, width, format), {0, 7, 16});
  return with_adapters(b.finish(b.linear(b.norm(x, norm(width)), {head})));
}

/// Updates every projection of the decoder and the head that can have updates. They are a quarter as large
/// as the products, since the errors of a deep plan grow with its values.
Plan adapted_throughout(Plan plan, const std::vector<int>& ranks) {
  const auto adapt = [&](Projection& part) {
    if (!part.weight) return;
    part = adapted(part, ranks);
    for (LowRank& update : part.updates) update.up = adjusted(update.up, 0.25F, 0);
  };
  for (Graph* graph : {&plan.decoder, &plan.head}) {
    for (Node& node : graph->nodes) {
      if (auto* linear = std::get_if<op::Linear>(&node.op)) std::ranges::for_each(linear->parts, adapt);
      if (auto* gated = std::get_if<op::GatedLinear>(&node.op)) {
        adapt(gated->gate);
        adapt(gated->up);
      }
    }
  }
  return with_adapters(plan);
}

TEST(LoraInterpreter, AnUpdateIsTheSameAsAMergedWeight) {
  const Projection part = adapted(projection(24, 40, kBf16, true), {0, 5});
  const WeightPtr merged = computed("merged", 24, 40, FloatType::f32, [&] {
    std::vector<float> values = read_floats(*part.weight);
    const std::vector<float> down = read_floats(*part.updates[0].down);
    const std::vector<float> up = read_floats(*part.updates[0].up);
    for (size_t i = 0; i < values.size(); ++i) {
      for (size_t r = 0; r < 5; ++r) values[i] += up[i / 40 * 5 + r] * down[r * 40 + i % 40];
    }
    return values;
  });
  const WeightPtr embedding = table(kVocabulary, 40);
  const auto logits = [&](const Projection& head, int32_t adapter) {
    PlanBuilder b;
    const Plan plan = with_adapters(b.finish(b.linear(b.to_head(b.embed(embedding)), {head})));
    return Driver(*make_interpreter(), plan, {.adapters = {adapter}}).run(chunks_of({9}));
  };
  expect_close(logits(part, 1), logits({merged, part.bias}, kNoAdapter), 1e-6);
  for (const int32_t other : {kNoAdapter, 0})
    expect_same_bits(logits(part, other), logits({part.weight, part.bias}, kNoAdapter));
}

TEST_P(DeviceTest, LoraOnEveryKindOfBase) {
  for (const WeightFormat& format : {kBf16, {FloatType::f32}, kInt4, kInt8, kNvfp4, kQ6K, kFp8}) {
    SCOPED_TRACE(describe(format));
    const Plan plan = adapted_linear_plan(320, {adapted(projection(136, 320, format, true), {16, 16, 8})});
    const double quantized = format == kFp8 ? kFp8InputTolerance : tolerances().quantized;
    expect_matches(device(), plan, steps_with_adapters(),
                   format.quantized() ? quantized : tolerances().floats, mixed_sequences());
  }
}

TEST_P(DeviceTest, LoraOfAnyRankAndType) {
  for (const auto& [type, ranks] : {std::pair(FloatType::f32, std::vector{1, 7, 33}),
                                    {FloatType::f16, {64, 3, 17}},
                                    {FloatType::bf16, {kMostRank, 100, 2}}}) {
    SCOPED_TRACE(name_of(type));
    expect_matches(device(), adapted_linear_plan(192, {adapted(projection(72, 192), ranks, type)}),
                   steps_with_adapters(), tolerances().floats, mixed_sequences());
  }
}

TEST_P(DeviceTest, LoraOfAnyWidth) {
  for (const auto& [width, outputs] : {std::pair(50, 45), {77, 131}, {4928, 96}, {64, 2112}}) {
    SCOPED_TRACE(testing::Message() << width << " to " << outputs);
    expect_matches(device(), adapted_linear_plan(width, {adapted(projection(outputs, width), {16, 5, 24})}),
                   {one_row_each(1), one_row_each(17), {{1, 1}, {0, 40}, {2, 100}}}, tolerances().floats,
                   mixed_sequences());
  }
}

TEST_P(DeviceTest, LoraOnSomeParts) {
  for (const WeightFormat& format : {kBf16, kInt4}) {
    SCOPED_TRACE(describe(format));
    const Projection twice = adapted(projection(40, 128, format), {0, 3, 16}, FloatType::f32);
    // The parts of a fused matrix share their `down`.
    const Projection first = adapted(projection(128, 128, format, true), {16, 11, 0});
    Projection second = adapted(projection(1, 128), {16, 11, 0});
    for (size_t i = 0; i < second.updates.size(); ++i) second.updates[i].down = first.updates[i].down;
    const Plan plan = adapted_linear_plan(128, {first, projection(72, 128, format), twice, twice, second});
    expect_matches(device(), plan, steps_with_adapters(),
                   format.quantized() ? tolerances().quantized : tolerances().floats, mixed_sequences());
  }
}

TEST_P(DeviceTest, LoraBetweenNormsAndResiduals) {
  for (const auto& [format, width, inner_width, bias] :
       {std::tuple(kBf16, 128, 200, true), {kInt4, 192, 320, false}, {kInt4, 64, 2368, true}}) {
    SCOPED_TRACE(testing::Message() << describe(format) << ", " << inner_width << " wide");
    // Five products follow each other, and a gate doubles the error before it.
    expect_matches(device(), adapted_mlp_plan(format, width, inner_width, bias), steps_with_adapters(),
                   4 * (format.quantized() ? tolerances().quantized : tolerances().floats),
                   mixed_sequences());
  }
}

TEST_P(DeviceTest, LoraInEachKindOfGatedLinear) {
  for (const Activation activation : {Activation::silu, Activation::gelu_tanh, Activation::relu}) {
    SCOPED_TRACE(static_cast<int>(activation));
    // Only the gate is updated, or else only the up projection, whose format may be another.
    const bool updates_gate = activation == Activation::silu;
    Projection gate = activation == Activation::relu ? Projection{} : projection(104, 128, kInt8, true);
    Projection up = projection(104, 128, updates_gate ? kInt8 : kBf16);
    Projection& updated = updates_gate ? gate : up;
    updated = adapted(updated, {16, 7, 32});
    PlanBuilder b;
    const Value x = b.gated_linear(b.embed(table(kVocabulary, 128)), gate, up, activation);
    expect_matches(device(), with_adapters(finish(b, x, 104)), steps_with_adapters(),
                   2 * tolerances().quantized, mixed_sequences());
  }
}

TEST_P(DeviceTest, LoraComesBeforeASoftCap) {
  for (const WeightFormat& format : {kBf16, kInt4}) {
    SCOPED_TRACE(describe(format));
    const WeightPtr tied = table(kVocabulary, 128, format);
    PlanBuilder b;
    Value x = b.embed(tied);
    x = b.add(x, b.linear(x, {adapted(projection(128, 128, format, true), {8, 16, 0})}, 1.5F));
    Projection head = adapted({tied}, {16, 0, 5});
    for (LowRank& update : head.updates) update.up = adjusted(update.up, 8, 0);
    const Plan plan = with_adapters(b.finish(b.linear(b.norm(b.to_head(x), norm(128)), {head}, 30)));
    expect_matches(device(), plan, steps_with_adapters(),
                   2 * (format.quantized() ? tolerances().quantized : tolerances().floats),
                   mixed_sequences());
  }
}

/// As a shared expert with updates is lowered.
TEST_P(DeviceTest, LoraOnAGateOfOneColumn) {
  PlanBuilder b;
  const Value x = b.embed(table(kVocabulary, 128));
  const Value shared = b.linear(x, {adapted(projection(128, 128), {16, 0, 4})});
  const Value gated =
      b.gate(b.linear(x, {adapted(projection(1, 128), {16, 3, 0})}), shared, Activation::sigmoid);
  const Value sum = b.add(x, b.add(gated, b.experts(x, x, experts(6, 2, 128, 64))));
  expect_matches(device(), with_adapters(finish(b, sum, 128)), steps_with_adapters(), 2 * tolerances().floats,
                 mixed_sequences());
}

TEST_P(DeviceTest, LoraWithAnAdapterForEachStream) {
  constexpr int kStreams = 40;
  DriverOptions options{.adapters = {}};
  for (int i = 0; i < kStreams; ++i) options.adapters.push_back(i * 7 % kStreams);
  const Plan plan =
      adapted_linear_plan(128, {adapted(projection(72, 128), std::vector(kStreams, 16))}, kStreams);
  expect_matches(device(), plan, busy_steps(), tolerances().floats, options);
  expect_matches(device(), plan, {one_row_each(32), one_row_each(kStreams)}, tolerances().floats, options);
}

TEST_P(DeviceTest, LoraInAWholeStep) {
  const Plan plan = adapted_linear_plan(64, {adapted(projection(328, 64, kInt4), {16, 40, 7})});
  DriverOptions options = mixed_sequences();
  options.tokens = 2250;
  options.limits = {.rows = 2250, .segments = 5, .readouts = 256};
  expect_matches(device(), plan, {{{4, 1}, {0, 1100, 70}, {1, 130, 40}, {2, 999, 70}, {3, 20}}},
                 tolerances().quantized, options);
}

TEST_P(DeviceTest, LoraInModelsOfEachKind) {
  for (const WeightFormat& format : {kBf16, kInt4}) {
    for (const auto make : {model_plan, gpt_oss_plan, gemma_plan, hybrid_plan}) {
      SCOPED_TRACE(describe(format));
      expect_matches(device(), adapted_throughout(make(format), {16, 5, 32}), busy_steps(),
                     tolerances().model, mixed_sequences());
    }
  }
}

TEST_P(DeviceTest, LoraLeavesOtherRowsAloneWhenItsResultsAreNotFinite) {
  Projection part = adapted(projection(72, 128), {16, 16, 16});
  part.updates[1].down = constant("huge", 16, 128, 3e38F, FloatType::bf16);
  part.updates[1].up = constant("huge", 72, 16, 3e38F, FloatType::bf16);
  const Steps steps{{{0, 1, 0}, {1, 1}, {2, 1}, {3, 1}}, {{2, 1}, {0, 50, 0}, {1, 50}, {3, 50}}};
  expect_matches(device(), adapted_linear_plan(128, {part}), steps, tolerances().floats, mixed_sequences());
}

TEST_P(DeviceTest, LoraGivesTheSameBitsInEveryBatchOfADeterministicDevice) {
  if (GetParam() == "cuda" || GetParam() == "mlx") GTEST_SKIP() << "its sums depend on the batch";
  for (const WeightFormat& format : {kBf16, kInt4}) {
    for (const Plan& plan :
         {adapted_mlp_plan(format, 192, 1344, true), adapted_throughout(model_plan(format), {16, 5, 32})}) {
      const auto logits = [&](int32_t adapter, const std::vector<int>& lengths, int others) {
        DriverOptions options = mixed_sequences();
        options.adapters[0] = adapter;
        Steps steps = chunks_of(lengths);
        for (std::vector<Chunk>& step : steps) {
          for (int other = 1; other <= others; ++other) step.insert(step.begin(), {other, 1, 0});
        }
        return Driver(device(), plan, options).run(steps);
      };
      for (const int32_t adapter : {kNoAdapter, 1}) {
        const Logits whole = logits(adapter, {250}, 0);
        for (const int others : {0, 3, 39}) {
          SCOPED_TRACE(testing::Message()
                       << describe(format) << ", adapter " << adapter << " beside " << others);
          expect_same_bits(logits(adapter, {1, 2, 17, 1, 33, 140, 1, 55}, others), whole);
        }
      }
    }
  }
}

}  // namespace
}  // namespace ingot::test
