// Segments with drafts, kept rows and the draft graph, against the interpreter.
#include "device/harness.hpp"
#include "interpreter/interpreter.hpp"

namespace ingot::test {
namespace {

constexpr int kWidth = 96;

/// A gated delta layer, and a draft layer whose heads have `head_size` channels.
Plan drafting_plan(const DeltaShape& sizes, int head_size) {
  const WeightPtr embedding = table(kVocabulary, kWidth);
  const Projection join = projection(kWidth, 2 * kWidth);
  const Projection keys_and_values = projection(4 * head_size, kWidth);
  const Projection head = projection(kVocabulary, kWidth);
  AttentionOptions options = attention_options(0, 2, head_size);
  options.key_norm = norm(head_size);

  PlanBuilder b;
  const Value embedded = b.embed(embedding);
  const Value mixed = b.linear(delta_layer(b, embedded, kWidth, sizes),
                               {projection(kWidth, sizes.value_heads * sizes.value_size)});
  const Value x = b.add(embedded, mixed);
  const Value joined = b.linear(b.concat({embedded, b.previous(b.norm(x, norm(kWidth)))}), {join});
  b.attention(b.linear(joined, {keys_and_values}), options);

  const Value previous = b.begin_draft(b.linear(b.to_head(x), {head}));
  Value y = b.linear(b.concat({b.embed(embedding), previous}), {join});
  options.heads = 4;
  const Value seen = b.attention(b.linear(y, {projection(4 * head_size, kWidth), keys_and_values}), options);
  y = b.norm(b.add(y, b.linear(seen, {projection(kWidth, 4 * head_size)})), norm(kWidth));
  b.keep(y);
  return b.finish(b.linear(y, {head}));
}

/// A draft layer on three streams, which sees three blocks of four tokens. Its choices are exact.
Plan indexed_drafting_plan() {
  constexpr int kStreams = 3;
  constexpr int kAll = kStreams * kWidth;
  constexpr int kSize = 32;
  const WeightPtr embedding = table(kVocabulary, kAll);
  const WeightPtr index_keys = small_integers(kSize);
  const RmsNorm hidden_norm = norm(kAll);
  const op::HeadLinear by_stream{table(kAll, kWidth), kStreams};
  const Projection keys_and_values = projection(4 * kSize, kAll);
  const Projection head = projection(kVocabulary, kAll);
  AttentionOptions options = attention_options(0, 2, kSize);
  options.index = {.tokens = 4, .key_size = kSize};
  const AttentionOptions of_index{.index = options.index};

  PlanBuilder b;
  const auto start = [&](Value previous) {
    const Value hidden = b.head_linear(b.norm(previous, hidden_norm), by_stream);
    return b.norm(b.add(hidden, b.embed(embedding)), hidden_norm, kStreams);
  };
  const Value x = b.embed(table(kVocabulary, kAll));
  const Value entries = b.linear(start(b.previous(x)), {keys_and_values});
  b.choose_blocks(b.embed(index_keys), {.chosen = 3}, of_index);
  b.attention(entries, options);

  const Value y = start(b.begin_draft(b.linear(b.to_head(x), {head})));
  const Value indexed = b.concat({b.embed(small_integers(2 * kSize)), b.embed(index_keys)});
  const Value blocks = b.choose_blocks(indexed, {.heads = 2, .chosen = 3}, of_index);
  options.heads = 4;
  const Value seen =
      b.attention(b.linear(y, {projection(4 * kSize, kAll), keys_and_values}), options, blocks);
  const Value result =
      b.write_streams(y, b.linear(seen, {projection(kWidth, 4 * kSize)}), b.linear(y, {projection(8, kAll)}));
  b.keep(result);
  return b.finish(b.linear(result, {head}));
}

void append(Logits& all, const Logits& more) {
  all.insert(all.end(), more.begin(), more.end());
}

/// Guesses and checks as the runtime would: alone, where steps of one shape recur, and then in batches.
Logits speculate(Driver& driver) {
  Logits logits = driver.run({{{0, 29, 1}, {1, 61, 1}}, {{2, 1}, {1, 40, 1}}});
  for (const int accepted : {0, 3, 1, 2, 3}) {
    append(logits, driver.guess({0}, 3));
    append(logits, driver.run({{{.sequence = 0, .length = 4, .accepted = accepted}}}));
  }
  append(logits, driver.run({{{.sequence = 1, .length = 16, .accepted = 14}}}));
  append(logits, driver.guess({2, 0, 1}, 2));
  append(
      logits,
      driver.run({{{2, 1},
                   {.sequence = 1, .length = 3, .accepted = 2},
                   {.sequence = 0, .length = 3, .accepted = 0},
                   {3, 35, 2}},
                  {{.sequence = 3, .length = 2, .accepted = 1}, {.sequence = 2, .length = 7, .accepted = 4}},
                  {{0, 1}, {1, 1}, {2, 1}}}));
  append(logits, driver.guess({3, 2, 1, 0}, 1));
  return logits;
}

TEST_P(AttentionTest, GuessesFollowWhicheverDraftWasAcceptedLast) {
  for (const auto& [sizes, head_size] :
       {std::pair(DeltaShape{2, 32, 4, 32, 4}, 64), {DeltaShape{1, 128, 3, 64, 2}, 256}}) {
    const Plan plan = drafting_plan(sizes, head_size);
    for (const bool int8_cache : {false, true}) {
      SCOPED_TRACE(testing::Message() << "heads of " << head_size << (int8_cache ? " in int8" : ""));
      Driver driver(device(), plan, {.int8_cache = int8_cache});
      Driver reference(*make_interpreter(), plan);
      expect_close(speculate(driver), speculate(reference),
                   int8_cache ? tolerances().int8_cache : tolerances().attention);
    }
  }
}

TEST_P(AttentionTest, GuessesChooseAmongBlocksThatTheDecoderAndEarlierGuessesEnded) {
  const Plan plan = indexed_drafting_plan();
  for (const bool int8_cache : {false, true}) {
    Driver driver(device(), plan, {.int8_cache = int8_cache});
    Driver reference(*make_interpreter(), plan);
    expect_close(speculate(driver), speculate(reference),
                 int8_cache ? tolerances().int8_cache : tolerances().attention);
    // Each guess reads the result of the last, so these are nine layers deep.
    expect_close(driver.guess({1, 3}, 9), reference.guess({1, 3}, 9), tolerances().model);
  }
}

TEST(Interpreter, ASequenceGoesOnFromADraftAsIfTheRestHadNotRun) {
  const Plan plan = drafting_plan({2, 32, 4, 32, 4}, 64);
  const auto after = [&](const Chunk& chunk) {
    Driver driver(*make_interpreter(), plan);
    driver.run({{{0, 9}}, {chunk}});
    Logits logits = driver.guess({0}, 2);
    append(logits, driver.run(chunks_of({5})));
    return logits;
  };
  for (const int accepted : {0, 2, 4})
    expect_same_bits(after({.length = 5, .accepted = accepted}), after({.length = 1 + accepted}));
}

}  // namespace
}  // namespace ingot::test
