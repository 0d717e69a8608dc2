// Attention over chosen blocks, against the interpreter.

#include "checkpoint/views.hpp"
#include "device/cpu/cpu_device.hpp"
#include "device/stories.hpp"

namespace ingot::test {
namespace {

struct IndexedShape {
  int heads = 4;
  int kv_heads = 2;
  int head_size = 32;
  BlockIndex index{.tokens = 4, .key_size = 32};
  int index_heads = 3;
  int chosen = 3;
};

/// An `exact` indexer has small integers and neither norms nor RoPE. So no device rounds its scores, and many
/// of them are tied.
Plan indexed_plan(const IndexedShape& shape, bool exact = true) {
  AttentionOptions options = attention_options(shape.heads, shape.kv_heads, shape.head_size);
  options.gated = true;
  options.index = shape.index;
  const int width = (shape.index_heads + 1) * shape.index.key_size;
  op::ChooseBlocks choose{.heads = shape.index_heads, .chosen = shape.chosen};
  AttentionOptions of_index = options;
  if (exact) {
    of_index.rope = {};
  } else {
    choose.query_norm = norm(shape.index.key_size);
    choose.key_norm = norm(shape.index.key_size);
    of_index.rope = {.frequencies = {1, 0.9F, 0.8F, 0.5F, 0.4F, 0.3F}, .axes = {0, 1, 2, 0, 1, 2}};
  }
  PlanBuilder b;
  const int inputs = 2 * (shape.heads + shape.kv_heads) * shape.head_size;
  const Value qkv = b.linear(b.embed(table(kVocabulary, 64)), {projection(inputs, 64)});
  const Value blocks =
      b.choose_blocks(b.embed(exact ? small_integers(width) : table(kVocabulary, width)), choose, of_index);
  return finish(b, b.attention(qkv, options, blocks), shape.heads * shape.head_size);
}

TEST_P(AttentionTest, IndexedInEveryKindOfSegment) {
  const Plan plan = indexed_plan({});
  for (const auto story : {run_every_kind_of_segment, read_snapshots})
    expect_same_story(device(), plan, tolerances().attention, story);
  expect_matches(device(), plan, busy_steps(), tolerances().attention);
  expect_matches(device(), plan, busy_steps(), tolerances().int8_cache, {.int8_cache = true});
}

TEST_P(AttentionTest, IndexedAtAwkwardSizes) {
  for (const IndexedShape& shape :
       {IndexedShape{7, 1, 40, {1, 19}, 1, 5}, IndexedShape{3, 3, 72, {2, 38}, 17, 1},
        IndexedShape{16, 2, 256, {32, 96}, 5, 2}}) {
    SCOPED_TRACE(testing::Message() << "blocks of " << shape.index.tokens);
    const Plan plan = indexed_plan(shape);
    const Steps steps = chunks_of({1, 2, 60, 1, 1, 67, 1, 3}, 8);
    expect_matches(device(), plan, steps, tolerances().attention);
    expect_matches(device(), plan, steps, tolerances().int8_cache, {.int8_cache = true});
  }
}

TEST_P(AttentionTest, IndexedOverSeveralSpansOfKeysAndOfBlocks) {
  Steps steps = chunks_of({250, 13, 1, 1, 250, 100, 1}, 8);
  steps.push_back({{0, 1}, {1, 255, 1}});
  steps.push_back({{0, 1}, {1, 9}});
  steps.push_back({{1, 1}, {0, 1}});
  expect_matches(device(), indexed_plan({.index = {2, 32}, .chosen = 129}), steps, tolerances().attention);
}

TEST_P(AttentionTest, IndexedOverThousandsOfBlocks) {
  Steps steps = chunks_of(std::vector(17, 250), 1);
  steps.insert(steps.end(), {{{0, 1}}, {{0, 3}}, {{0, 1}, {1, 1}}});
  expect_matches(device(), indexed_plan({2, 1, 32, {1, 8}, 2, 70}), steps, tolerances().attention,
                 {.tokens = 4400});
}

TEST_P(AttentionTest, IndexedTurnsABlockByItsFirstPlace) {
  const Plan plan = indexed_plan({}, /*exact=*/false);
  const auto story = [](Driver& driver) {
    Logits logits;
    for (const int length : {14, 1, 3, 1, 1, 2, 7, 1, 1, 1, 33, 1, 5, 1, 29}) {
      Batch batch = driver.batch({{0, length}});
      Segment& segment = batch.segments[0];
      for (int at = segment.position; at < segment.position + length; ++at)
        segment.places.push_back({at / 2, at % 7, at * at % 11});
      for (ReadoutResult& result : driver.submit(batch)) logits.push_back(std::move(result.logits));
    }
    return logits;
  };
  Driver driver(device(), plan);
  Driver reference(*make_interpreter(), plan);
  const Logits got = story(driver);
  const Logits expected = story(reference);
  // Rounding can change the choice between two blocks that nearly tie.
  int others = 0;
  for (size_t row = 0; row < got.size(); ++row)
    others += relative_error(got[row], expected[row]) <= tolerances().attention ? 0 : 1;
  EXPECT_LE(others, 5) << "of " << got.size();
}

TEST_P(CpuTest, IndexedAttentionIsTheSameInAnyChunksAndThreads) {
  const Plan plan = indexed_plan({.index = {2, 38}, .chosen = 140}, /*exact=*/false);
  std::vector<int> lengths{3, 200, 101, 31, 200};
  lengths.resize(lengths.size() + 5, 1);
  expect_same_bits(Driver(*open_cpu(3, GetParam()), plan).run(chunks_of(lengths)),
                   Driver(*open_cpu(1, GetParam()), plan).run(chunks_of({256, 256, 28})));
}

}  // namespace
}  // namespace ingot::test
