// Several residual streams, and the n-grams that feed them, against the interpreter.
#include <tuple>

#include "checkpoint/random_weight.hpp"
#include "device/stories.hpp"
#include "support/expect_error.hpp"

namespace ingot::test {
namespace {

constexpr Token kNgramEnd = 7;

/// Their number, and the width of each.
constexpr auto kStreamShapes = std::to_array<std::pair<int, int>>({{2, 1}, {3, 37}, {4, 64}, {5, 200}});

/// Whether it is a size that CUDA does not take, which it must then say.
bool is_refused(const std::string& name, const Device& device, const Plan& plan, int size, int multiple) {
  if (!name.starts_with("cuda") || size % multiple == 0) return false;
  EXPECT_ERROR(Driver(device, plan), ErrorCode::unsupported, "not " + std::to_string(size));
  return true;
}

Plan ngram_plan(int tokens, int heads_per_ngram, int width, WeightFormat format) {
  op::NgramEmbed embed{.end_token = kNgramEnd};
  for (int i = 0; i < tokens; ++i) embed.multipliers.push_back(mix_bits(i + 1) >> 9 | 1);
  int rows = 0;
  for (int head = 0; head < (tokens - 1) * heads_per_ngram; ++head) {
    // Far more than any device could load.
    embed.heads.push_back({2 + head / heads_per_ngram, rows, 100'000'007 + 30 * head});
    rows += embed.heads.back().rows;
  }
  embed.table = table(rows, width, format);
  PlanBuilder b;
  b.embed(table(kVocabulary, 32));
  return finish(b, b.ngram_embed(embed), static_cast<int>(embed.heads.size()) * width);
}

/// Every third token or so is the end token, wherever in a segment that falls.
Logits run_with_end_tokens(Driver& driver) {
  Logits logits;
  for (const std::vector<Chunk>& chunks : busy_steps()) {
    Batch batch = driver.batch(chunks);
    for (Token& token : batch.tokens) token = token % 3 == 0 ? kNgramEnd : token;
    for (ReadoutResult& result : driver.submit(batch)) logits.push_back(std::move(result.logits));
  }
  return logits;
}

TEST_P(DeviceTest, StreamsAreNormedReadAndWritten) {
  constexpr int kRank = 13;
  for (const auto& [streams, width] : kStreamShapes) {
    SCOPED_TRACE(testing::Message() << streams << " streams of " << width);
    const int all = streams * width;
    PlanBuilder b;
    const Value x = b.embed(table(kVocabulary, all));
    const Value normed = b.norm(x, norm(all), streams);
    const Value low = b.linear(normed, {projection(kRank, all), projection(streams, all)});
    const Value gates = b.linear(b.activate(low, {Activation::silu, streams}), {projection(all, kRank)});
    const Value written = b.write_streams(x, b.read_streams(gates, normed, streams), low);
    const Plan plan = finish(b, b.concat({written, normed}), 2 * all);
    if (is_refused(GetParam(), device(), plan, width, 8)) continue;
    expect_matches(device(), plan, chunks_of({1, 9, 70}), tolerances().floats);
  }
}

TEST_P(DeviceTest, StreamsPassSeveralLayers) {
  for (const auto& [streams, width, rank, format] :
       {std::tuple(4, 2048, 320, kInt4), {3, 320, 70, kBf16}, {2, 64, 64, kInt8}}) {
    SCOPED_TRACE(testing::Message() << streams << " streams of " << width);
    const int all = streams * width;
    PlanBuilder b;
    Value x = b.embed(table(kVocabulary, all));
    for (int layer = 0; layer < 3; ++layer) {
      const Value normed = b.norm(x, norm(all), streams);
      const Value low = b.linear(normed, {projection(rank, all, format),
                                          projection(streams, all, format.quantized() ? kInt8 : kBf16)});
      const Value gates =
          b.linear(b.activate(low, {Activation::silu, streams}), {projection(all, rank, format)});
      x = b.write_streams(x, b.read_streams(gates, normed, streams), low);
    }
    expect_matches(device(), finish(b, x, all), chunks_of({1, 3, 8, 9}), tolerances().model);
  }
}

TEST_P(DeviceTest, StreamsAreMatched) {
  for (const auto& [streams, width] : kStreamShapes) {
    SCOPED_TRACE(testing::Message() << streams << " streams of " << width);
    PlanBuilder b;
    const Value queries = b.embed(table(kVocabulary, streams * width));
    const Value keys = b.embed(table(kVocabulary, streams * width));
    const Value matched = b.match_streams(queries, keys, b.embed(table(kVocabulary, width)));
    const Plan plan = finish(b, matched, streams * width);
    if (is_refused(GetParam(), device(), plan, width, 8)) continue;
    expect_matches(device(), plan, chunks_of({1, 9, 70}), tolerances().floats);
  }
}

TEST_P(DeviceTest, NgramsInEveryKindOfSegment) {
  for (const Plan& plan :
       {ngram_plan(2, 1, 33, kBf16), ngram_plan(3, 8, 5, kBf16), ngram_plan(5, 3, 64, kInt4)}) {
    for (const auto story : {run_every_kind_of_segment, read_snapshots, run_with_end_tokens})
      expect_same_story(device(), plan, tolerances().floats, story);
  }
}

TEST_P(DeviceTest, DilatedConvolutionInEveryKindOfSegment) {
  for (const auto& [channels, taps, dilation] :
       {std::tuple(64, 4, 3), {37, 2, 5}, {261, 3, 1}, {516, 2, 5}}) {
    SCOPED_TRACE(testing::Message() << channels << " channels, " << taps << " taps, " << dilation
                                    << " apart");
    PlanBuilder b;
    const Convolution convolution{random_weight("taps", channels, taps, kBf16, {0.3F, 0.4F})};
    const Value x = b.dilated_convolution(b.embed(table(kVocabulary, channels)), convolution, dilation);
    const Plan plan = finish(b, x, channels);
    if (is_refused(GetParam(), device(), plan, channels, 4)) continue;
    for (const auto story : {run_every_kind_of_segment, read_snapshots})
      expect_same_story(device(), plan, tolerances().recurrent, story);
  }
}

TEST_P(DeviceTest, DeltaWithASigmoidGate) {
  PlanBuilder b;
  Plan plan = finish(b, delta_layer(b, b.embed(table(kVocabulary, 32)), 32, {1, 32, 3, 32, 4}), 96);
  std::get<op::GatedDelta>(plan.decoder.nodes.back().op).gate = Activation::sigmoid;
  expect_matches(device(), plan, chunks_of({1, 40, 1}), tolerances().recurrent);
}

}  // namespace
}  // namespace ingot::test
