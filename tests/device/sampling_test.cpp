// A device's readouts against `read_out` on the logits that the device itself returned.
#include <algorithm>
#include <cmath>
#include <deque>
#include <thread>

#include "device/harness.hpp"
#include "interpreter/interpreter.hpp"
#include "plan/sampler.hpp"

namespace ingot::test {
namespace {

constexpr float kLogprobTolerance = 2e-4F;

Plan sampling_plan(int vocabulary) {
  PlanBuilder b;
  const Value x = b.to_head(b.embed(table(vocabulary, 32)));
  return b.finish(b.linear(x, {projection(vocabulary, 32)}));
}

void expect_same(const ScoredToken& got, const ScoredToken& expected) {
  EXPECT_EQ(got.token, expected.token);
  EXPECT_NEAR(got.logprob, expected.logprob, kLogprobTolerance);
  ASSERT_EQ(got.top.size(), expected.top.size());
  for (size_t i = 0; i < got.top.size(); ++i) {
    EXPECT_EQ(got.top[i].token, expected.top[i].token) << "candidate " << i;
    EXPECT_NEAR(got.top[i].logprob, expected.top[i].logprob, kLogprobTolerance) << "candidate " << i;
  }
}

/// `previous` has the last sample of each segment, where the batch refers to it.
void expect_follows_rules(const Batch& batch, const StepResult& result,
                          const std::vector<Token>& previous = {}) {
  ASSERT_EQ(result.size(), batch.readouts.size());
  for (size_t i = 0; i < result.size(); ++i) {
    SCOPED_TRACE(testing::Message() << "readout " << i);
    const Readout& readout = batch.readouts[i];
    std::vector<float> logits = result[i].logits;
    ASSERT_FALSE(logits.empty());
    const int position = batch.segments[readout.segment].position + readout.offset;
    const Token uncounted = previous.empty() ? kNoToken : previous[readout.segment];
    expect_same(result[i].token, read_out(logits, readout, position, uncounted).token);
  }
}

std::vector<Readout> each_option(int vocabulary) {
  std::vector<Readout> readouts;
  for (const SamplerSettings& settings : std::vector<SamplerSettings>{
           {},
           {.temperature = 1},
           {.temperature = 0.05F},
           {.temperature = 2},
           {.temperature = 1, .top_k = 1},
           {.temperature = 1.5F, .top_k = 40},
           {.temperature = 1, .top_k = vocabulary + 5},
           {.temperature = 1, .top_p = 0.3F},
           {.temperature = 0.7F, .top_p = 0.95F},
           {.temperature = 1, .top_p = 1e-6F},
           {.temperature = 1, .min_p = 0.3F},
           {.temperature = 0.8F, .top_k = 150, .top_p = 0.6F, .min_p = 0.05F},
           {.repetition_penalty = 3},
           {.presence_penalty = 2},
           {.frequency_penalty = -1},
           {.temperature = 1, .top_k = 20, .repetition_penalty = 1.3F, .frequency_penalty = 0.4F},
       }) {
    const int index = static_cast<int>(readouts.size());
    Readout readout{.top = index % 3 == 0 ? -1 : index * 7 % (kMaxTopCandidates + 1), .sampler = settings};
    for (Token token = index % 2; index >= 12 && token < std::min(vocabulary, 3000); token += 2) {
      readout.adjustments.push_back({token, token % 3, token % 5 == 0 ? 1 : 0});
    }
    readouts.push_back(readout);
  }
  readouts.push_back({.top = kMaxTopCandidates, .adjustments = {{.token = vocabulary - 1, .bias = 50}}});
  Readout banning{.top = 0, .sampler = {.temperature = 1}};
  for (Token token = 0; token < 200; ++token)
    banning.adjustments.push_back({.token = token, .bias = -INFINITY});
  readouts.push_back(banning);
  readouts.push_back({.target = vocabulary - 2, .top = 5});
  return readouts;
}

/// Allows about one token in `sparsity`, and the last. The spare bits of its last word are set.
TokenMask random_mask(int vocabulary, int sparsity, uint64_t seed) {
  std::vector<uint32_t> words(ceil_div(vocabulary, 32));
  for (int token = 0; token < 32 * std::ssize(words); ++token) {
    if (token >= vocabulary - 1 || mix_bits(seed << 32 | token) % sparsity == 0)
      words[token / 32] |= 1U << token % 32;
  }
  return std::make_shared<const std::vector<uint32_t>>(std::move(words));
}

void expect_samples(const Device& device, int vocabulary, int rounds, bool masked = false) {
  Driver driver(device, sampling_plan(vocabulary), {.limits = {.rows = 64, .segments = 32, .readouts = 32}});
  for (int round = 0; round < rounds; ++round) {
    SCOPED_TRACE(testing::Message() << "round " << round);
    std::vector<Readout> readouts = each_option(vocabulary);
    std::vector<Chunk> chunks;
    for (Readout& readout : readouts) {
      readout.segment = static_cast<int>(chunks.size());
      readout.offset = round % 2 * 2;
      readout.logits = true;
      readout.sampler.seed = mix_bits(100 * round + readout.segment);
      chunks.push_back({readout.segment, readout.offset + 1});
      // Some readouts have no mask, and some a null one.
      const int sparsity = std::array{2, 50, -1, 7, vocabulary, 0, 1}[(round + readout.segment) % 7];
      if (!masked || sparsity < 0 || readout.target != kNoToken) continue;
      const TokenMask mask = sparsity > 0 ? random_mask(vocabulary, sparsity, round) : nullptr;
      readout.mask = [mask] { return TokenMask(mask); };
    }
    Batch batch = driver.batch(chunks);
    batch.readouts = readouts;
    expect_follows_rules(batch, driver.submit(batch));
  }
}

TEST_P(DeviceTest, SamplesWithEachOption) {
  expect_samples(device(), kVocabulary, 12);
}

TEST_P(DeviceTest, SamplesFromALargeVocabulary) {
  expect_samples(device(), 151669, 2);
}

TEST_P(DeviceTest, SamplesWithinMasks) {
  expect_samples(device(), kVocabulary, 14, true);
  expect_samples(device(), 151669, 2, true);
}

TEST_P(DeviceTest, MasksDecideGreedySamplesWithoutLogits) {
  Driver driver(device(), sampling_plan(kVocabulary));
  Batch batch = driver.batch({{0, 1}, {1, 1}, {2, 1}});
  std::vector<uint32_t> words(ceil_div(kVocabulary, 32));
  const auto none = std::make_shared<const std::vector<uint32_t>>(words);
  words[3] = 1U << 31;
  const auto one = std::make_shared<const std::vector<uint32_t>>(words);
  batch.readouts = {{.segment = 0, .mask = [&] { return TokenMask(one); }},
                    {.segment = 1, .mask = [&] { return TokenMask(none); }},
                    {.segment = 2}};
  const StepResult result = driver.submit(batch);
  EXPECT_EQ(result.at(0).token.token, 127);
  EXPECT_EQ(result.at(1).token.token, kNoToken);
  EXPECT_GE(result.at(2).token.token, 0);
}

/// Sequence 0 never has a mask, and the others have none in every fourth step.
TEST_P(DeviceTest, MasksMayDependOnTheStepBefore) {
  constexpr int kSteps = 10;
  constexpr int kSequences = 6;
  const Plan plan = sampling_plan(kVocabulary);
  Driver driver(device(), plan);
  std::vector<Chunk> chunks;
  for (int sequence = 0; sequence < kSequences; ++sequence) chunks.push_back({sequence, 1});
  std::vector<Batch> batches;
  std::vector<StepResult> results;
  std::vector<std::array<int, kSequences>> calls(kSteps);
  const auto masked = [](int step, int sequence) { return sequence > 0 && step % 4 != 2; };
  const auto mask_for = [&, thread = std::this_thread::get_id()](int step, int sequence) {
    EXPECT_EQ(std::this_thread::get_id(), thread);
    EXPECT_GE(std::ssize(results), step) << "the mask was asked for too early";
    ++calls[step][sequence];
    return random_mask(kVocabulary, 9, step > 0 ? results.at(step - 1).at(sequence).token.token : 0);
  };

  std::deque<Ticket> tickets;
  while (std::ssize(results) < kSteps) {
    while (std::ssize(batches) < kSteps && std::ssize(tickets) < std::min(2, driver.executable().depth())) {
      const int step = static_cast<int>(batches.size());
      Batch batch = driver.batch(chunks);
      if (step > 0) std::fill(batch.tokens.begin(), batch.tokens.end(), kLastSample);
      for (Readout& readout : batch.readouts) {
        readout.target = kNoToken;
        readout.sampler = {
            .temperature = readout.segment % 2 == 0 ? 1.0F : 0.0F, .presence_penalty = 1, .seed = 5};
        if (masked(step, readout.segment))
          readout.mask = [&, step, at = readout.segment] { return mask_for(step, at); };
      }
      batches.push_back(batch);
      tickets.push_back(driver.executable().submit(batch));
    }
    results.push_back(driver.executable().wait(tickets.front()));
    tickets.pop_front();
  }

  Driver reference(*make_interpreter(), plan);
  for (int step = 0; step < kSteps; ++step) {
    SCOPED_TRACE(testing::Message() << "step " << step);
    Batch batch = reference.batch(chunks);
    for (int sequence = 0; sequence < kSequences; ++sequence) {
      EXPECT_EQ(calls[step][sequence], masked(step, sequence) ? 1 : 0);
      if (step > 0) batch.tokens[sequence] = results[step - 1].at(sequence).token.token;
    }
    expect_follows_rules(batches[step], results[step], step > 0 ? batch.tokens : std::vector<Token>());
    const StepResult expected = reference.submit(batch);
    for (int i = 0; i < kSequences; ++i)
      expect_close({results[step][i].logits}, {expected[i].logits}, tolerances().floats);
  }
}

TEST_P(DeviceTest, SamplesAtSeveralRowsOfASegment) {
  Driver driver(device(), sampling_plan(kVocabulary),
                {.limits = {.rows = 64, .segments = 4, .readouts = 40}});
  const std::vector<Readout> options = each_option(kVocabulary);
  for (int drafts = 1; drafts <= 8; ++drafts) {
    SCOPED_TRACE(testing::Message() << drafts << " drafts");
    Batch batch = driver.batch({{3, 1}, {0, drafts + 1}, {2, 30, 3}, {1, 2 * drafts}});
    for (size_t i = 0; i < batch.readouts.size(); ++i) {
      Readout readout = options[(i + drafts) % (options.size() - 1)];
      readout.segment = batch.readouts[i].segment;
      readout.offset = batch.readouts[i].offset;
      readout.logits = true;
      readout.sampler.seed = readout.segment;
      if (i % 3 == 1) readout.mask = [i] { return random_mask(kVocabulary, 3, i); };
      batch.readouts[i] = readout;
    }
    expect_follows_rules(batch, driver.submit(batch));
  }
}

TEST_P(DeviceTest, ScoresEveryRowOfAPrompt) {
  Driver driver(device(), sampling_plan(kVocabulary));
  Batch batch = driver.batch({{0, 1}, {1, 200}});
  for (Readout& readout : batch.readouts) {
    readout.target = readout.offset;
    readout.top = readout.offset % 4;
  }
  batch.readouts.back().target = kNoToken;
  expect_follows_rules(batch, driver.submit(batch));
}

TEST_P(DeviceTest, ReturnsOnlyWhatIsAskedFor) {
  Driver driver(device(), sampling_plan(kVocabulary));
  EXPECT_TRUE(driver.submit(driver.batch({{0, 9, 0}})).empty());

  Batch batch = driver.batch({{0, 1}, {1, 1}});
  batch.readouts = {{.segment = 0}, {.segment = 1}};
  for (Token token = 0; token < kVocabulary; ++token) {
    batch.readouts[1].adjustments.push_back({.token = token, .bias = -INFINITY});
  }
  const StepResult result = driver.submit(batch);
  EXPECT_GE(result.at(0).token.token, 0);
  EXPECT_EQ(result.at(0).token.logprob, 0);
  EXPECT_TRUE(result.at(0).token.top.empty());
  EXPECT_TRUE(result.at(0).logits.empty());
  EXPECT_EQ(result.at(1).token.token, kNoToken);
}

void expect_feeds_back(const Device& device, const Plan& plan, double tolerance) {
  constexpr int kSteps = 12;
  // Slots differ from segment numbers, and segments change places between steps.
  const auto chunks_at = [](int step) {
    const int length = step == 0 ? 28 : 1;
    std::vector<Chunk> chunks{{5, length, 1}, {2, length, 1}, {0, length, 1}};
    std::rotate(chunks.begin(), chunks.begin() + step % 3, chunks.end());
    return chunks;
  };

  Driver driver(device, plan);
  std::vector<Batch> batches;
  std::vector<StepResult> results;
  std::deque<Ticket> tickets;
  while (std::ssize(results) < kSteps) {
    while (std::ssize(batches) < kSteps && std::ssize(tickets) < driver.executable().depth()) {
      Batch batch = driver.batch(chunks_at(static_cast<int>(batches.size())));
      if (!batches.empty()) std::fill(batch.tokens.begin(), batch.tokens.end(), kLastSample);
      for (Readout& readout : batch.readouts) {
        readout.target = kNoToken;
        // The reward makes the uncounted token matter, whether or not it has an entry.
        readout.sampler = {.temperature = 1, .frequency_penalty = -4, .seed = 7U + readout.segment};
        for (Token token = 0; token < kVocabulary; token += 2) readout.adjustments.push_back({token, 0, 1});
      }
      tickets.push_back(driver.executable().submit(batch));
      batches.push_back(batch);
    }
    results.push_back(driver.executable().wait(tickets.front()));
    tickets.pop_front();
  }

  Driver reference(*make_interpreter(), plan);
  std::vector<Token> last(6);
  for (int step = 0; step < kSteps; ++step) {
    SCOPED_TRACE(testing::Message() << "step " << step);
    Batch batch = reference.batch(chunks_at(step));
    for (size_t i = 0; step > 0 && i < batch.tokens.size(); ++i)
      batch.tokens[i] = last[batch.segments[i].slot];
    expect_follows_rules(batches[step], results[step], step > 0 ? batch.tokens : std::vector<Token>());
    const StepResult expected = reference.submit(batch);
    for (size_t i = 0; i < expected.size(); ++i) {
      expect_close({results[step].at(i).logits}, {expected[i].logits}, tolerance);
      last[batch.segments[i].slot] = results[step][i].token.token;
    }
  }
}

TEST_P(DeviceTest, FeedsSamplesBackWithStepsInFlight) {
  expect_feeds_back(device(), model_plan(kBf16), tolerances().attention);
}

TEST_P(DeviceTest, EachFamilyFeedsSamplesBack) {
  for (const Plan& plan : {gpt_oss_plan(kBf16), gemma_plan(kBf16), hybrid_plan(kBf16)})
    expect_feeds_back(device(), plan, 2 * tolerances().attention);
}

}  // namespace
}  // namespace ingot::test
