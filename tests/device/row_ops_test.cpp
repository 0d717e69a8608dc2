// Gates, norms and sums, in the orders that devices fuse and in others, against the interpreter.
#include "device/harness.hpp"

namespace ingot::test {
namespace {

TEST_P(DeviceTest, Gates) {
  for (const Activation activation :
       {Activation::sigmoid, Activation::silu, Activation::gelu_tanh, Activation::gelu_erf}) {
    for (const auto& [width, first_column] : {std::pair(200, 0), {72, 0}, {72, 128}, {40, 24}, {1, 0}}) {
      SCOPED_TRACE(testing::Message() << "activation " << static_cast<int>(activation) << ", " << width
                                      << " from " << first_column);
      PlanBuilder b;
      const Value x = b.embed(table(kVocabulary, 200));
      const Value gate = b.linear(b.embed(table(kVocabulary, 64)), {projection(width, 64)});
      const Plan plan = finish(b, b.gate(gate, x, activation, first_column), width == 1 ? 200 : width);
      // A single gate's rounding error does not average out.
      expect_matches(device(), plan, chunks_of({1, 7, 33}), (width == 1 ? 5 : 1) * tolerances().floats);
    }
  }
}

TEST_P(DeviceTest, BranchesThatNormOneValueAndMeetInASum) {
  for (const int width : {72, 8200}) {
    SCOPED_TRACE(width);
    PlanBuilder b;
    const Value x = b.embed(table(kVocabulary, width));
    const auto branch = [&](const RmsNorm& input_norm) {
      const Value inner = b.linear(b.norm(x, input_norm), {projection(64, width)});
      return b.linear(inner, {projection(width, 64)});
    };
    // More norms than one pass makes, and one with an epsilon of its own.
    Value first = branch(norm(width));
    for (const float epsilon : {0.05F, 2.0F, 0.05F})
      first = b.add(first, branch({norm(width).weight, epsilon}));
    const Value second = b.norm(branch(norm(width)), norm(width));
    const Value sum = b.add(b.norm(first, norm(width)), second);
    const Value y = b.norm(b.add(x, b.norm(sum, norm(width)), 0.8F), norm(width));
    expect_matches(device(), finish(b, y, width), chunks_of({1, 7, 40}), tolerances().floats);
  }
}

/// As around Gemma's experts. A GPU has a kernel for few such rows, up to the second of these widths.
TEST_P(DeviceTest, NormedBranchesJoinTheResidualInRowsOfAnyWidth) {
  for (const int width : {328, 6144, 6152}) {
    SCOPED_TRACE(width);
    PlanBuilder b;
    const Value embedded = b.embed(table(kVocabulary, 64));
    Value x = b.embed(table(kVocabulary, width));
    const Value mixed = b.norm(b.linear(embedded, {projection(width, 64)}), norm(width));
    x = b.add(x, mixed, 0.9F);
    const auto narrowed = [&] { return b.linear(b.norm(x, norm(width)), {projection(64, width)}); };
    const Value dense = b.linear(narrowed(), {projection(width, 64)});
    const Value beside = narrowed();
    op::Experts op = experts(4, 2, 64, 64);
    op.down = projection(4 * width, 64);
    const Value input = b.add(beside, narrowed());
    const Value routed = b.norm(b.experts(input, embedded, op), norm(width));
    const Value both = b.add(b.norm(dense, norm(width)), routed);
    const Value y = b.norm(b.add(x, b.norm(both, norm(width)), 0.8F), norm(width));
    expect_matches(device(), finish(b, y, width), chunks_of({1, 1, 7, 140}, 1), 2 * tolerances().floats);
  }
}

TEST_P(DeviceTest, AHeadWithSeveralInputs) {
  PlanBuilder b;
  const Value embedded = b.embed(table(kVocabulary, 72));
  const Value projected = b.linear(embedded, {projection(72, 72)});
  const Value wider = b.linear(embedded, {projection(200, 72)});
  const Value first = b.to_head(projected);
  const Value second = b.to_head(embedded);
  const Value third = b.to_head(wider);
  const Value x = b.gate(b.norm(b.add(first, second), norm(72)), third, Activation::sigmoid, 100);
  const Plan plan = b.finish(b.linear(x, {projection(kVocabulary, 72)}));
  expect_matches(device(), plan, chunks_of({1, 7, 60}, 1), tolerances().floats);
  expect_matches(device(), plan, chunks_of({2, 60}), tolerances().floats);
}

TEST_P(DeviceTest, ScaledEmbeddingsAndSums) {
  for (const WeightFormat& format : {kBf16, kInt4, kMxfp4}) {
    SCOPED_TRACE(describe(format));
    PlanBuilder b;
    const Value x = b.embed(table(kVocabulary, 128, format), 11.3125F);
    Value y = b.add(x, b.embed(table(kVocabulary, 128), 7), 0.3F);
    y = b.add(y, b.linear(y, {projection(128, 128)}), 0.7F);
    y = b.add(b.linear(x, {projection(128, 128, kBf16, true)}), y, -1.5F);
    expect_matches(device(), finish(b, y, 128), chunks_of({1, 7, 70}), tolerances().floats);
  }
}

TEST_P(DeviceTest, GroupedNorms) {
  for (const auto& [group, groups] : {std::pair(8, 5), {24, 3}, {256, 5}}) {
    SCOPED_TRACE(testing::Message() << groups << " groups of " << group);
    const int width = group * groups;
    PlanBuilder b;
    const Value x = b.embed(table(kVocabulary, width));
    Value y = b.add(b.norm(x, norm(group)), x, 0.7F);
    y = b.linear(b.norm(y, norm(group)), {projection(72, width)});
    expect_matches(device(), finish(b, y, 72), chunks_of({1, 7, 19}), tolerances().floats);
  }
}

TEST_P(DeviceTest, NormsAroundSums) {
  PlanBuilder b;
  Value x = b.embed(table(kVocabulary, 72));
  const auto branch = [&](Value from) {
    const Value normed = b.norm(from, norm(72));
    const Value product = b.linear(normed, {projection(72, 72)});
    return b.norm(product, norm(72));
  };
  x = b.add(x, branch(x));
  const Value first = branch(x);
  const Value both = b.add(first, branch(x));
  x = b.add(x, b.norm(both, norm(72)), 0.6F);
  x = b.to_head(x);
  x = b.add(branch(x), x, 1.3F);
  x = b.norm(x, norm(72));
  expect_matches(device(), b.finish(b.linear(x, {projection(kVocabulary, 72)})), chunks_of({1, 7, 70}),
                 2 * tolerances().floats);
}

TEST_P(DeviceTest, TheHeadPoolsItsSegment) {
  for (const Gathering gathering : {Gathering::mean, Gathering::max}) {
    PlanBuilder b;
    const Value x = b.linear(b.embed(table(kVocabulary, 64)), {projection(136, 64)});
    Plan plan = b.finish(b.to_head(x));
    plan.gathering = gathering;
    const Steps steps{{{0, 1}, {1, 1}, {2, 1}}, {{3, 1}, {4, 7}, {5, 33, 2}, {6, 150, 1}}};
    expect_matches(device(), plan, steps, tolerances().floats);
  }
}

TEST_P(DeviceTest, OrdersThatDoNotFuse) {
  PlanBuilder b;
  const Value x = b.embed(table(kVocabulary, 64));
  const Value normed = b.norm(x, norm(64));  // read three times
  const Value first = b.linear(normed, {projection(64, 64)});
  const Value second = b.linear(normed, {projection(64, 64)});  // read by an add, and again later
  Value y = b.add(b.add(second, first), normed);
  y = b.add(b.linear(y, {projection(64, 64)}), y);  // the residual is the product's own input
  const Value doubled = b.linear(y, {projection(64, 64)});
  y = b.add(doubled, doubled);
  y = b.add(x, b.linear(y, {projection(64, 64)}));  // the residual lives on
  y = b.add(b.add(y, x), second);
  y = b.norm(y, norm(64));
  y = b.norm(y, norm(64));
  const Value chosen = b.to_head(y);
  y = b.add(chosen, b.linear(b.norm(chosen, norm(64)), {projection(64, 64)}));
  const Plan plan = b.finish(b.linear(y, {projection(kVocabulary, 64)}));
  expect_matches(device(), plan, chunks_of({1, 7, 70}), 2 * tolerances().floats);
}

}  // namespace
}  // namespace ingot::test
