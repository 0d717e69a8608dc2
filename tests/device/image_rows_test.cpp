// What images do in a decoder, against the interpreter: their rows, their places and their attention.
#include "device/cpu/cpu_device.hpp"
#include "device/harness.hpp"
#include "interpreter/interpreter.hpp"

namespace ingot::test {
namespace {

constexpr int kRowWidth = 80;

/// Gives the plan a tower, whose features are three times as wide as the decoder, and embeds the tokens.
Value begin_seeing(PlanBuilder& b) {
  const Value patches = b.begin_tower({4, 2}, {});
  b.end_tower(b.linear(b.join(patches), {projection(3 * kRowWidth, 4 * 48)}));
  return b.image_rows(b.embed(table(kVocabulary, kRowWidth), 0.875F), {});
}

Value attend(PlanBuilder& b, Value x, const AttentionOptions& options) {
  const int heads = options.heads + (options.shared_cache < 0 ? 2 * options.kv_heads : 0);
  return b.attention(b.linear(x, {projection(heads * options.head_size, kRowWidth)}), options);
}

Plan seeing_plan(const AttentionOptions& options) {
  PlanBuilder b;
  const Value x = begin_seeing(b);
  return finish(b, attend(b, x, options), options.heads * options.head_size);
}

/// Images at the start, middle and end of a segment, side by side, of one row, and beside text and decoding.
Steps mixed_steps() {
  return {{{0, 40, -1, {{3, 30}}}, {1, 7}, {2, 24, -1, {{0, 24}}}},
          {{1, 1}, {0, 1}, {2, 1, -1, {{0, 1}}}, {3, 90, -1, {{1, 1}, {4, 35}, {39, 12}, {70, 20}}}},
          {{0, 1}, {1, 1}, {2, 1}, {3, 1}},
          {{3, 1, -1, {{0, 1}}}},
          {{0, 1}},
          {{1, 5}, {0, 3}},
          {{2, 1}, {0, 70, -1, {{0, 2}, {5, 64}}}, {1, 6, -1, {{2, 3}}}},
          {{1, 1}, {0, 1}}};
}

/// Images that cross the 256th key and the 512th, and a short one after many keys.
Steps long_steps() {
  return {{{0, 200, 1}}, {{0, 160, -1, {{10, 140}}}}, {{0, 1}}, {{0, 140, 1}}, {{0, 30, -1, {{2, 27}}}},
          {{0, 250, 1}}, {{0, 4, -1, {{0, 4}}}},      {{0, 1}}};
}

void expect_sees(const Device& device, const Tolerances& tolerances, const Plan& plan, const Steps& steps,
                 bool places = false) {
  const Logits expected = Driver(*make_interpreter(), plan, {.places = places}).run(steps);
  for (const bool int8 : {false, true}) {
    SCOPED_TRACE(int8 ? "int8 cache" : "float cache");
    expect_close(Driver(device, plan, {.int8_cache = int8, .places = places, .image_tokens = 140}).run(steps),
                 expected, int8 ? tolerances.int8_cache : tolerances.attention);
  }
}

TEST_P(DeviceTest, ImageRowsReplaceAndAdd) {
  PlanBuilder b;
  const Value first = begin_seeing(b);
  Value x = first;
  for (const int layer : {1, 2}) {
    x = b.add(x, b.linear(b.norm(x, norm(kRowWidth)), {projection(kRowWidth, kRowWidth)}));
    x = b.image_rows(x, {.first_column = layer * kRowWidth, .adds = true});
    b.end_layer();
  }
  // `first` is read again afterwards, so this one cannot be done in place.
  x = b.add(x, b.image_rows(first, {.first_column = kRowWidth}));
  x = b.add(x, first);
  expect_matches(device(), finish(b, b.norm(x, norm(kRowWidth)), kRowWidth), mixed_steps(),
                 tolerances().floats);
}

TEST_P(DeviceTest, RopeTakesEachFrequencyFromItsAxis) {
  for (const auto& [head_size, pairs] : {std::pair(128, 64), {256, 32}, {64, 32}}) {
    SCOPED_TRACE(head_size);
    AttentionOptions options = attention_options(4, 2, head_size);
    options.query_norm = norm(head_size);
    options.key_norm = norm(head_size);
    options.rope.frequencies.resize(pairs);
    for (int i = 0; i < pairs; ++i) options.rope.axes.push_back(i < pairs - 4 ? i % 3 : 0);
    expect_sees(device(), tolerances(), seeing_plan(options), mixed_steps(), true);
  }
}

TEST_P(DeviceTest, RopeWithoutAxesTakesTheFirstPlace) {
  expect_sees(device(), tolerances(), seeing_plan(attention_options(2, 1, 64, 20)), mixed_steps(), true);
}

TEST_P(DeviceTest, AttentionSeesWholeImages) {
  for (const int window : {0, 8, 50}) {
    SCOPED_TRACE(testing::Message() << "window " << window);
    AttentionOptions options = attention_options(4, 2, window == 50 ? 256 : 64, window);
    options.sees_image = true;
    expect_sees(device(), tolerances(), seeing_plan(options), mixed_steps());
  }
}

TEST_P(DeviceTest, AttentionSeesWholeImagesAfterManyKeys) {
  for (const int window : {0, 100}) {
    SCOPED_TRACE(testing::Message() << "window " << window);
    AttentionOptions options = attention_options(4, 2, 64, window);
    options.sees_image = true;
    expect_sees(device(), tolerances(), seeing_plan(options), long_steps());
  }
}

TEST_P(DeviceTest, OnlySomeLayersSeeWholeImages) {
  PlanBuilder b;
  const Value x = begin_seeing(b);
  std::vector<Value> results;
  for (const auto& [window, shared_cache, sees] :
       {std::tuple(20, -1, true), {0, -1, false}, {20, 0, true}, {0, 1, true}, {20, 0, false}}) {
    AttentionOptions options = attention_options(2, 1, 64, window);
    options.shared_cache = shared_cache;
    options.sees_image = sees;
    results.push_back(attend(b, x, options));
  }
  Value sum = results[0];
  for (size_t i = 1; i < results.size(); ++i) sum = b.add(sum, results[i]);
  expect_sees(device(), tolerances(), finish(b, sum, 128), mixed_steps());
}

TEST_P(CpuTest, BitsOfImageRowsDoNotDependOnChunksBatchesOrThreads) {
  AttentionOptions options = attention_options(4, 2, 64, 100);
  options.sees_image = true;
  const Plan plan = seeing_plan(options);
  const auto run = [&](int threads, const Steps& steps) {
    return Driver(*open_cpu(threads, GetParam()), plan, {.places = true}).run(steps);
  };
  expect_same_bits(
      run(4, {{{0, 230}}, {{1, 1, 0}, {0, 40, -1, {{0, 40}}}, {2, 9, 0, {{1, 7}}}}, {{0, 1}}, {{0, 9}}}),
      run(1, {{{0, 100}}, {{0, 180, -1, {{130, 40}}}}}));
}

}  // namespace
}  // namespace ingot::test
