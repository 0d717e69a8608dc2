// Routed experts against the interpreter. Routers read a bf16 embedding through a bf16 weight, so rounding
// cannot change a choice.
#include "checkpoint/random_weight.hpp"
#include "device/harness.hpp"

namespace ingot::test {
namespace {

/// The experts of an embedding, in the decoder.
Plan experts_plan(const op::Experts& op) {
  PlanBuilder b;
  const Value x = b.embed(table(kVocabulary, op.up.weight->columns()));
  return finish(b, b.experts(x, x, op), op.output_width());
}

/// Two products in a row.
double tolerance_for(const Tolerances& tolerances, const WeightFormat& format) {
  return 2 * (format.quantized() ? tolerances.quantized : tolerances.floats);
}

TEST_P(ExpertsTest, ExpertCounts) {
  for (const auto& [count, chosen] : {std::pair(4, 1), {4, 4}, {7, 3}, {32, 4}, {128, 8}, {256, 10}}) {
    SCOPED_TRACE(testing::Message() << chosen << " of " << count);
    expect_matches(device(), experts_plan(experts(count, chosen, 64, 32)), chunks_of({1, 2, 7, 70}),
                   tolerance_for(tolerances(), kBf16));
  }
}

TEST_P(ExpertsTest, SigmoidRouters) {
  struct Case {
    int count, chosen, groups, open_groups;
    bool biased, renormalize;
  };
  for (const Case& one :
       {Case{6, 2, 1, 1, false, true}, Case{7, 3, 1, 1, true, false}, Case{12, 4, 4, 2, true, true},
        Case{70, 5, 10, 3, true, true}, Case{256, 8, 8, 4, true, true}, Case{384, 2, 32, 1, false, false}}) {
    SCOPED_TRACE(testing::Message() << one.chosen << " of " << one.count << " in " << one.groups);
    op::Experts op = experts(one.count, one.chosen, 64, 32);
    op.router.renormalize = one.renormalize;
    op.router.scales = random_weight("scales", 1, one.count, kBf16, {.mean = 2.5F, .spread = 0.1F});
    op.router.sigmoid = {
        one.biased ? random_weight("choice", 1, one.count, {FloatType::f32}, {.spread = 0.3F}) : nullptr,
        one.groups, one.open_groups, 0.25F};
    expect_matches(device(), experts_plan(op), chunks_of({1, 1, 2, 7, 70}),
                   tolerance_for(tolerances(), kBf16));
  }
}

TEST_P(ExpertsTest, ExpertsWithoutGatesAndASharedOneWithoutALogit) {
  for (const WeightFormat& format : {kBf16, kInt4}) {
    for (const auto& [has_gates, shared_width] : {std::pair(false, 192), {false, 64}, {true, 192}}) {
      SCOPED_TRACE(testing::Message()
                   << describe(format) << ", shared " << shared_width << ", gates " << has_gates);
      op::Experts op = experts(6, 2, 128, 192, format, true);
      op.shared = {
          op::GatedLinear{projection(shared_width, 128, format), projection(shared_width, 128, format, true)},
          projection(128, shared_width, format)};
      if (!has_gates) {
        op.gate = op.shared->inner.gate = {};
        op.activation = op.shared->inner.activation = Activation::relu;
      }
      expect_matches(device(), experts_plan(op), chunks_of({1, 2, 9, 33, 250}),
                     tolerance_for(tolerances(), format));
    }
  }
}

TEST_P(ExpertsTest, ExpertRowCounts) {
  for (const WeightFormat& format : {kBf16, kInt4, kMxfp4}) {
    SCOPED_TRACE(describe(format));
    expect_matches(device(), experts_plan(experts(8, 2, 128, 64, format)),
                   chunks_of({1, 2, 3, 9, 17, 33, 70, 250}), tolerance_for(tolerances(), format));
  }
}

TEST_P(ExpertsTest, ExpertsInEveryFormat) {
  std::vector<WeightFormat> formats{{FloatType::f16},
                                    {FloatType::f32},
                                    kInt4,
                                    kInt8,
                                    kMxfp4,
                                    kNvfp4,
                                    kMxfp8,
                                    kQ6K,
                                    kCentred4,
                                    kIq4,
                                    kQ2K,
                                    kQ3K,
                                    kFactoredNvfp4};
  for (const int bits : {2, 3, 4, 5, 6, 8})
    formats.push_back({bits % 2 == 0 ? FloatType::f16 : FloatType::f32, bits, bits % 3 == 0 ? 128 : 32});
  for (const WeightFormat& format : formats) {
    SCOPED_TRACE(describe(format) + ", " + name_of(format.type));
    const int inner_width = format.group <= 32 ? 96 : 128;
    expect_matches(device(), experts_plan(experts(4, 2, 128, inner_width, format, true)),
                   chunks_of({1, 5, 40}), tolerance_for(tolerances(), format));
  }
}

/// More groups than a GPU has multiprocessors, of sizes from none to several tiles.
TEST_P(ExpertsTest, ExpertsWithUnevenLoads) {
  for (const WeightFormat& format : {kBf16, kInt4, kNvfp4, kFp8, kQ6K}) {
    SCOPED_TRACE(describe(format));
    op::Experts op = experts(72, 6, 64, 192, format, true);
    op.router.logits.bias = random_weight("uneven", 1, 72, kBf16, {.spread = 1});
    op.down = projection(72 * 328, 192, format, true);
    expect_matches(device(), experts_plan(op), chunks_of({256}),
                   format == kFp8 ? 2 * kFp8InputTolerance : tolerance_for(tolerances(), format));
  }
}

TEST_P(ExpertsTest, ExpertsOfMixedFormats) {
  for (const auto& [inner, down] : {std::pair(kInt4, kInt8), {kMxfp4, kBf16}, {kBf16, kInt4}}) {
    SCOPED_TRACE(describe(inner) + ", then " + describe(down));
    op::Experts op = experts(4, 2, 128, 64, inner);
    op.down = projection(4 * 72, 64, down);
    expect_matches(device(), experts_plan(op), chunks_of({1, 5, 40}), tolerance_for(tolerances(), kInt4));
  }
  op::Experts op = experts(4, 2, 128, 64, kInt4);
  op.up = projection(4 * 64, 128, kInt8);
  expect_matches(device(), experts_plan(op), chunks_of({1, 5, 40}), tolerance_for(tolerances(), kInt4));
}

TEST_P(ExpertsTest, ExpertsWithLongRows) {
  for (const WeightFormat& format : {kInt4, kMxfp4}) {
    SCOPED_TRACE(describe(format));
    const op::Experts op = experts(2, 1, 2880, 64, format);
    expect_matches(device(), experts_plan(op), chunks_of({1, 19}), tolerance_for(tolerances(), format));
  }
}

/// As tall as gpt-oss's, for which a large GPU has the smallest teams of warps.
TEST_P(ExpertsTest, TallExpertsOfASingleRow) {
  const op::Experts op = experts(5, 4, 320, 2880, kMxfp4, true);
  expect_matches(device(), experts_plan(op), chunks_of({1, 1}), tolerance_for(tolerances(), kMxfp4));
}

TEST_P(ExpertsTest, QuantizedRouter) {
  op::Experts op = experts(5, 5, 128, 32);  // All are chosen, so only their weights can differ.
  op.router.logits = projection(5, 128, kInt8, true);
  expect_matches(device(), experts_plan(op), chunks_of({1, 5, 40}), tolerance_for(tolerances(), kInt8));
}

TEST_P(ExpertsTest, ExpertWeights) {
  for (const bool renormalize : {false, true}) {
    for (const bool scaled : {false, true}) {
      SCOPED_TRACE(testing::Message() << "renormalize " << renormalize << ", scaled " << scaled);
      op::Experts op = experts(12, 3, 64, 32, kBf16, !scaled);
      op.router.renormalize = renormalize;
      op.router.scales = scaled ? norm(12).weight : nullptr;
      op.activation = scaled ? Activation::gelu_tanh : Activation::silu;
      expect_matches(device(), experts_plan(op), chunks_of({1, 5, 40}), tolerance_for(tolerances(), kBf16));
    }
  }
}

/// A GPU keeps such a shared expert among the others. In small steps it leaves each norm to the matmuls that
/// read it, and in a step of one row it sums the experts as it multiplies.
TEST_P(ExpertsTest, ExpertsWithASharedOneOfTheirShape) {
  for (const auto& [count, chosen, inner, format] :
       {std::tuple(3, 3, 45, kBf16), {5, 5, 640, kInt4}, {8, 8, 192, kQ6K}}) {
    SCOPED_TRACE(describe(format));
    PlanBuilder b;
    Value x = b.embed(table(kVocabulary, 128));
    for (int layer = 0; layer < 2; ++layer) {
      op::Experts op = experts(count, chosen, 128, inner, format, true);
      op.shared = {{projection(inner, 128, format, true), projection(inner, 128, format, true)},
                   projection(128, inner, format, true),
                   projection(1, 128)};
      x = b.add(x, b.linear(b.norm(x, norm(128)), {projection(128, 128)}));
      const Value normed = b.norm(x, norm(128));
      x = b.add(x, b.experts(normed, normed, op));
    }
    expect_matches(device(), finish(b, x, 128), chunks_of({1, 2, 30, 1, 70}), tolerances().model);
  }
}

TEST_P(ExpertsTest, SharedExperts) {
  // With 128 experts, the shared one's logit lies past the others' padding.
  for (const auto& [count, shared_width, format, shared_format] : {std::tuple(7, 45, kBf16, kBf16),
                                                                   {128, 64, kInt4, kInt4},
                                                                   {12, 320, kInt4, kBf16},
                                                                   {5, 64, kBf16, kInt8}}) {
    SCOPED_TRACE(testing::Message() << count << " experts, and a shared one of " << shared_width);
    op::Experts op = experts(count, 3, 128, 64, format);
    const bool bias = count == 7;
    op.shared = {{projection(shared_width, 128, shared_format, bias),
                  projection(shared_width, 128, shared_format, bias)},
                 projection(128, shared_width, shared_format, bias),
                 projection(1, 128, kBf16, bias)};
    expect_matches(device(), experts_plan(op), chunks_of({1, 5, 40, 250}),
                   tolerance_for(tolerances(), format.quantized() ? format : shared_format));
  }
}

TEST_P(ExpertsTest, ClampedExperts) {
  for (const WeightFormat& format : {kBf16, kMxfp4}) {
    for (const float limit : {0.75F, 7.0F}) {
      SCOPED_TRACE(testing::Message() << describe(format) << ", limit " << limit);
      op::Experts op = experts(8, 4, 96, 96, format, true);
      op.activation = Activation::clamped_swiglu;
      op.limit = limit;
      expect_matches(device(), experts_plan(op), chunks_of({1, 5, 40}), tolerance_for(tolerances(), format));
    }
  }
}

TEST_P(ExpertsTest, SameExpertsTakeEveryRow) {
  for (const WeightFormat& format : {kBf16, kInt4}) {
    SCOPED_TRACE(describe(format));
    op::Experts op = experts(40, format.quantized() ? 1 : 3, 64, 64, format);
    op.router.logits.weight =
        random_weight("zeros", 40, 64, kBf16, {.spread = 0});  // Ties go to the lower index.
    if (format.quantized()) op.router.logits.bias = random_weight("large", 1, 40, kBf16, {.spread = 100});
    expect_matches(device(), experts_plan(op), chunks_of({1, 9, 250}), tolerance_for(tolerances(), format));
  }
}

TEST_P(ExpertsTest, ExpertsBetweenANormAndASum) {
  for (const bool in_head : {false, true}) {
    for (const WeightFormat& format : {kBf16, kInt4}) {
      SCOPED_TRACE(describe(format) + (in_head ? ", in the head" : ", in the decoder"));
      PlanBuilder b;
      Value x = b.embed(table(kVocabulary, 64));
      if (in_head) x = b.to_head(x);
      const Value normed = b.norm(x, norm(64));
      x = b.add(x, b.experts(normed, x, experts(8, 2, 64, 64, format)), 0.9F);
      const Plan plan = in_head ? b.finish(b.linear(x, {projection(kVocabulary, 64)})) : finish(b, x, 64);
      Steps steps = chunks_of({1, 7, 70});
      steps.push_back({{0, 1}, {1, 30, 1}, {2, 9, 0}});
      expect_matches(device(), plan, steps, tolerance_for(tolerances(), format));
    }
  }
}

/// Beside a GPU, the layers share one place that their matrices are fetched to. Decoding steps replay a
/// graph, with rows that only fill a bucket.
TEST_P(ExpertsTest, LayersOfUnlikeExpertsInStepsOfEverySize) {
  PlanBuilder b;
  const Value routed_by = b.embed(table(kVocabulary, 96));
  Value x = routed_by;
  for (const auto& [count, inner, format] : {std::tuple(4, 160, kCentred8), {12, 45, kBf16}, {6, 32, kMxfp4}})
    x = b.add(x, b.experts(b.norm(x, norm(96)), routed_by, experts(count, 2, 96, inner, format, true)));
  Steps steps = chunks_of({1, 120, 1, 40, 60, 1});
  for (const int streams : {3, 3, 3, 4, 33, 33, 33, 1}) {
    steps.emplace_back();
    for (int stream = 0; stream < streams; ++stream) steps.back().push_back({stream, 1});
  }
  expect_matches(device(), finish(b, x, 96), steps, tolerances().model);
}

TEST_P(ExpertsTest, RouterReadsItsOwnInput) {
  PlanBuilder b;
  const Value x = b.embed(table(kVocabulary, 64));
  const Value other = b.embed(table(kVocabulary, 64));
  expect_matches(device(), finish(b, b.experts(x, other, experts(16, 2, 64, 32)), 64), busy_steps(),
                 tolerance_for(tolerances(), kBf16));
}

}  // namespace
}  // namespace ingot::test
