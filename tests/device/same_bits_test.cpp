// A deterministic GPU gives a row the same bits in every batch. The sizes reach each of its kernels.
#include <array>

#include "device/harness.hpp"
#include "plan/placement.hpp"

namespace ingot::test {
namespace {

constexpr int kTokens = 1400;

class SameBitsTest : public DeviceTest {
 protected:
  /// Sequence 0 in chunks of `lengths` and then the rest, with `others` one-row segments in each step.
  Logits logits_of(const Plan& plan, bool int8_cache, std::vector<int> lengths, int others,
                   int tokens) const {
    constexpr int kMostRows = 1536;
    Driver driver(device(), plan,
                  {.int8_cache = int8_cache, .tokens = tokens + 4096, .limits = {kMostRows, 48, kMostRows}});
    for (const int length : lengths) tokens -= length;
    for (; tokens > 0; tokens -= lengths.back()) lengths.push_back(std::min(tokens, kTokens));
    Steps steps = chunks_of(lengths);
    for (std::vector<Chunk>& step : steps) {
      for (int other = 1; other <= others; ++other) step.insert(step.begin(), {other, 1, 0});
    }
    return driver.run(steps);
  }

  void expect_steady(const Plan& plan, bool int8_cache = false, int tokens = kTokens) const {
    const Logits whole = logits_of(plan, int8_cache, {}, 0, tokens);
    std::vector<int> lengths{1, 1, 2, 3, 9, 17, 33,  61, 1, 1, 130, 251,
                             1, 1, 1, 1, 1, 5,  500, 4,  1, 1, 16,  1};
    if (tokens > kTokens)
      lengths.insert(lengths.end(), {1400, 1400, 1400, 1400, 1400, 200, 1, 1, 7, 1100, 1, 3});
    for (const int others : {0, 3, 20, 40}) {
      SCOPED_TRACE(testing::Message() << "beside " << others);
      expect_same_bits(logits_of(plan, int8_cache, lengths, others, tokens), whole);
    }
  }
};

INSTANTIATE_TEST_SUITE_P(Devices, SameBitsTest, testing::Values("cuda_deterministic"),
                         [](const auto& given) { return given.param; });

/// Layers of a gated MLP, whose norms are left to the matmuls after them.
Plan feed_forward_plan(WeightFormat format, int width, int inner_width) {
  PlanBuilder b;
  Value x = b.embed(table(kVocabulary, width, format));
  for (int layer = 0; layer < 2; ++layer) {
    const Projection gate = projection(inner_width, width, format, true);
    const Projection up = projection(inner_width, width, format, true);
    const Value inner = b.gated_linear(b.norm(x, norm(width)), gate, up, Activation::silu);
    x = b.add(x, b.linear(inner, {projection(width, inner_width, format, true)}));
  }
  const Value narrowed = b.linear(b.norm(x, norm(width)), {projection(640, width, format, true)});
  return finish(b, b.linear(b.norm(narrowed, norm(640)), {projection(1024, 640, format)}, 5), 1024);
}

/// Experts between residual matmuls, with a router that reads what they read.
Plan routed_plan(WeightFormat format, int count, int chosen, int shared_width) {
  constexpr int kRoutedWidth = 704;
  constexpr int kExpertWidth = 576;
  PlanBuilder b;
  Value x = b.embed(table(kVocabulary, kRoutedWidth, format));
  for (int layer = 0; layer < 2; ++layer) {
    x = b.add(x, b.linear(b.norm(x, norm(kRoutedWidth)), {projection(kRoutedWidth, kRoutedWidth, format)}));
    op::Experts op = experts(count, chosen, kRoutedWidth, kExpertWidth, format, shared_width == 0);
    if (shared_width > 0) {
      op.shared = {
          {projection(shared_width, kRoutedWidth, format), projection(shared_width, kRoutedWidth, format)},
          projection(kRoutedWidth, shared_width, format),
          projection(1, kRoutedWidth)};
    }
    const Value normed = b.norm(x, norm(kRoutedWidth));
    x = b.add(x, b.experts(normed, normed, op));
  }
  return finish(b, b.norm(x, norm(kRoutedWidth)), kRoutedWidth);
}

TEST_P(SameBitsTest, InMatmuls) {
  for (const WeightFormat& format : {kBf16, kInt4, kMxfp4, kFp8}) {
    SCOPED_TRACE(describe(format));
    expect_steady(feed_forward_plan(format, 192, 320));
    expect_steady(feed_forward_plan(format, 1344, 4288));
  }
}

TEST_P(SameBitsTest, InExpertsOnTheCpu) {
  for (const WeightFormat& format : {kBf16, kInt4}) {
    SCOPED_TRACE(describe(format));
    Plan plan = routed_plan(format, 9, 3, 576);
    place_experts_on_cpu(plan, format == kBf16 ? 1 : 2);
    expect_steady(plan);
  }
}

TEST_P(SameBitsTest, InExperts) {
  for (const WeightFormat& format : {kBf16, kInt4}) {
    for (const auto& [count, chosen, shared_width] : {std::array{6, 2, 0}, {40, 5, 576}, {9, 3, 128}}) {
      SCOPED_TRACE(testing::Message() << describe(format) << ", " << count << " experts");
      expect_steady(routed_plan(format, count, chosen, shared_width));
    }
  }
}

TEST_P(SameBitsTest, InAttention) {
  for (const int head_size : {64, 96, 256, 512}) {
    for (const int window : {0, 24, 700}) {
      SCOPED_TRACE(testing::Message() << "heads of " << head_size << ", window " << window);
      AttentionOptions options = attention_options(head_size == 64 ? 40 : 3, 1, head_size, window);
      options.query_norm = options.key_norm = norm(head_size);
      options.gated = window == 0;
      if (window > 0) options.sinks = table(1, options.heads);
      for (const bool int8_cache : {false, true}) expect_steady(attention_plan(options), int8_cache);
    }
  }
}

TEST_P(SameBitsTest, WithScoresOfEverySizeOverThousandsOfKeys) {
  for (const float gain : {1.0F, 12.0F, 60.0F}) {
    SCOPED_TRACE(gain);
    AttentionOptions options = attention_options(4, 2, 128);
    options.scale *= gain;
    expect_steady(attention_plan(options), false, 9500);
  }
}

TEST_P(SameBitsTest, OverALatent) {
  expect_steady(latent_plan(20, 64, 512));
  expect_steady(latent_plan(3, 16, 64), true);
}

TEST_P(SameBitsTest, InModelsOfEachKind) {
  for (const WeightFormat& format : {kBf16, kInt4}) {
    for (const auto make : {model_plan, gpt_oss_plan, gemma_plan, hybrid_plan}) expect_steady(make(format));
  }
}

}  // namespace
}  // namespace ingot::test
