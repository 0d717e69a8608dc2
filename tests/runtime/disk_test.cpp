// The prefix cache on disk, across schedulers. The fixture holds every reply to what it would be alone.
#include <fstream>

#include "base/folder.hpp"
#include "runtime/scheduler_fixture.hpp"
#include "runtime/worker.hpp"
#include "support/temp_folder.hpp"

namespace ingot {
namespace {

class DiskTest : public SchedulerTest {
 protected:
  /// Whole contexts; only a window; both; and recurrent state beside whole contexts.
  static std::vector<SchedulerOptions> kinds() {
    std::vector<SchedulerOptions> all{options_with(200), options_with(200, 20), options_with(200),
                                      options_with(200)};
    all[2].groups.push_back(all[1].groups[0]);
    all[3].states.slots = 8;
    return all;
  }

  /// Goes on with what the folder holds.
  void reload(const SchedulerOptions& options) { start(with_disk(options, disk)); }

  /// Begins with nothing in the folder that applies.
  void begin(const SchedulerOptions& options) {
    if (harness) harness->drain();
    ++disk.identity[1];
    reload(options);
  }

  int cached(Request request) {
    request.max_tokens = std::max(request.max_tokens, 1);
    const Recorder& recorder = add(std::move(request));
    harness->drain();
    return recorder.usage.cached_tokens;
  }

  std::vector<std::filesystem::path> files() const {
    const std::filesystem::path own = temp.path() / "ingot-prefixes";
    std::vector<std::filesystem::path> found;
    for (const std::string& name : list_folder(own)) {
      if (name.ends_with(".kv")) found.push_back(own / name);
    }
    return found;
  }

  const TempFolder temp;
  FakeDiskTasks tasks;
  DiskOptions disk{std::make_shared<EntryFolder>(temp.path(), 1 << 30), {}, &tasks};
  const std::vector<Token> prompt = fake_tokens(150, 1);
};

INSTANTIATE_TEST_SUITE_P(Depths, DiskTest, testing::Values(1, 2));

TEST_P(DiskTest, EachKindOfCacheResumesAtItsMarks) {
  for (const SchedulerOptions& options : kinds()) {
    begin(options);
    const Recorder& first = add({.tokens = prompt, .boundaries = {61}, .max_tokens = 30});
    harness->drain();
    std::vector<Token> whole = prompt;
    for (const ScoredToken& scored : first.reply) whole.push_back(scored.token);
    const std::vector<Token> other =
        joined(fake_tokens(61, 1), std::vector<Token>(40, (prompt[61] + 1) % kFakeVocabulary));
    for (const auto& [tokens, expected] :
         {std::pair(prompt, 149), {joined(whole, {1, 2}), 179}, {other, 61}}) {
      reload(options);
      EXPECT_EQ(cached({.tokens = tokens, .max_tokens = 5}), expected);
      EXPECT_LE(harness->rows, std::ssize(tokens) - expected + 5);
    }
  }
}

TEST_P(DiskTest, WithoutStateAPromptResumesAtItsLastCommonPage) {
  for (const SchedulerOptions& options : {kinds()[0], kinds()[1], kinds()[2]}) {
    begin(options);
    run(prompt);
    reload(options);
    EXPECT_EQ(cached({.tokens = joined(fake_tokens(100, 1),
                                       std::vector<Token>(50, (prompt[100] + 1) % kFakeVocabulary))}),
              96);
  }
}

TEST_P(DiskTest, ItServesWhatThePoolsHaveEvictedEvenIfTheyAreTheLeast) {
  for (SchedulerOptions options : kinds()) {
    options.limits.rows = 32;
    for (GroupLayout& group : options.groups) group.pages = group.least_pool(160, options.limits.rows);
    begin(options);
    for (const int expected : {0, 149}) {
      for (int seed = 0; seed < 5; ++seed) EXPECT_EQ(cached({.tokens = fake_tokens(150, seed)}), expected);
    }
  }
}

TEST_P(DiskTest, OtherCallersAdaptersAndModelsShareNothing) {
  begin(kinds()[3]);
  run(prompt);
  reload(kinds()[3]);
  EXPECT_EQ(cached({.tokens = prompt, .scope = {7}}), 0);
  EXPECT_EQ(cached({.tokens = prompt, .adapter = 0}), 0);
  EXPECT_EQ(cached({.tokens = prompt}), 149);
  begin(kinds()[3]);
  EXPECT_EQ(cached({.tokens = prompt}), 0);
}

TEST_P(DiskTest, LongAndShortSequencesShareNothing) {
  SchedulerOptions options = kinds()[0];
  options.longest_short = 100;
  begin(options);
  run(fake_tokens(90, 1));
  for (const int expected : {0, 149}) {
    reload(options);
    EXPECT_EQ(cached({.tokens = prompt}), expected);
    EXPECT_EQ(cached({.tokens = fake_tokens(90, 1)}), 89);
  }
}

TEST_P(DiskTest, ImagesAreKnownByTheirDigestsAndNotEncodedAgain) {
  for (const bool whole : {false, true}) {
    SchedulerOptions options = kinds()[2];
    options.images = fake_tower(whole, /*places=*/true);
    const auto showing = [&](int content) {
      Request request{.tokens = prompt, .images = {fake_image(3, 4, 4, content)}};
      std::fill_n(request.tokens.begin() + 3, 16, 0);
      return request;
    };
    begin(options);
    cached(showing(1));
    reload(options);
    EXPECT_EQ(cached(showing(2)), 0);  // It gets the number that the other had.
    EXPECT_EQ(cached(showing(1)), 149);
    EXPECT_EQ(stats().total_encoded_images, 1);
  }
}

TEST_P(DiskTest, EachDamagedEntryIsAMissAndIsWrittenAgain) {
  const std::vector<Token> tokens = fake_tokens(70, 1);
  begin(kinds()[3]);
  run(tokens);
  int misses = 0;
  const auto all = files();
  for (const auto& file : all) {
    std::fstream(file, std::ios::in | std::ios::out | std::ios::binary).seekp(-8, std::ios::end) << "spoilt";
    reload(kinds()[3]);
    misses += cached({.tokens = tokens}) == 0 ? 1 : 0;
    reload(kinds()[3]);
    EXPECT_EQ(cached({.tokens = tokens}), 69);
  }
  EXPECT_EQ(misses, 9 + 1);  // the pages and the snapshot that a repeat reads
  EXPECT_EQ(files(), all);
}

TEST_P(DiskTest, AKillAtAnyPointLosesOnlyCache) {
  for (int steps = 1; steps < 60; steps += 6) {
    begin(kinds()[2]);
    {
      Harness killed(with_disk(kinds()[2], disk), GetParam());
      killed.add({.tokens = prompt, .max_tokens = 10});
      for (int step = 0; step < steps; ++step) killed.step();
      tasks.readings.clear();
      tasks.writings.clear();
    }
    reload(kinds()[2]);
    const int found = cached({.tokens = prompt, .max_tokens = 10});
    EXPECT_TRUE(steps > 1 || found == 0);
    EXPECT_TRUE(steps < 50 || found > 100);
  }
}

TEST_P(DiskTest, AStalledDiskHoldsUpOnlyThoseWhoWaitForIt) {
  begin(kinds()[0]);
  run(prompt);
  reload(kinds()[0]);
  tasks.stalls = true;
  const Recorder& waiting = add({.tokens = prompt, .max_tokens = 5});
  Recorder& impatient = add({.tokens = fake_tokens(150, 2), .max_tokens = 5});
  const Recorder& stream = add({.tokens = fake_tokens(10, 3), .max_tokens = 600});
  EXPECT_EQ(steps_until_end(stream), 600);
  EXPECT_TRUE(harness->scheduler.blocked());
  impatient.cancel = true;
  harness->step();
  EXPECT_EQ(impatient.ends, 1);
  EXPECT_EQ(waiting.ends, 0);
  tasks.stalls = false;
  harness->drain();
  EXPECT_EQ(waiting.usage.cached_tokens, 149);
}

TEST_P(DiskTest, ASearchDoesNotCostWhatMemoryHolds) {
  begin(kinds()[3]);
  run(prompt);
  tasks.stalls = true;
  const Recorder& next_turn = add({.tokens = joined(prompt, fake_tokens(60, 2)), .max_tokens = 1});
  for (int seed = 10; seed < 30; ++seed)
    steps_until_end(add({.tokens = fake_tokens(20, seed), .max_tokens = 1}));
  EXPECT_EQ(next_turn.ends, 0);
  tasks.stalls = false;
  harness->drain();
  EXPECT_EQ(next_turn.usage.cached_tokens, 150);
}

TEST_P(DiskTest, ALongerPrefixOnDiskReplacesAShorterOneInMemory) {
  for (SchedulerOptions options : kinds()) {
    options.limits.rows = 8;
    for (GroupLayout& group : options.groups) group.pages = group.least_pool(160, options.limits.rows);
    begin(options);
    run(prompt);
    reload(options);
    run(fake_tokens(40, 1));
    // The prompt's last step starts from a snapshot, and none is taken so soon after that.
    EXPECT_EQ(cached({.tokens = prompt}), options.states.slots > 0 ? 144 : 149);
  }
}

TEST_P(DiskTest, ChoicesReadTheirPromptOnceAndWriteNothingTwice) {
  begin(kinds()[3]);
  add_choices({.tokens = prompt, .max_tokens = 1}, 3);
  harness->drain();
  EXPECT_EQ(harness->transfers, std::ssize(files()));
  reload(kinds()[3]);
  add_choices({.tokens = prompt, .max_tokens = 1}, 3);
  harness->drain();
  EXPECT_EQ(harness->transfers, 19 + 1);
  EXPECT_EQ(harness->rows, 3);
}

TEST_P(DiskTest, APromptOverTheLimitKeepsItsBeginning) {
  disk.folder = std::make_shared<EntryFolder>(temp.path(), 16 * EntryFolder::file_bytes(1));
  begin(kinds()[0]);
  run(fake_tokens(150, 2));
  run(prompt);
  EXPECT_LE(files().size(), 16);
  reload(kinds()[0]);
  EXPECT_EQ(cached({.tokens = prompt}), 14 * 8);
}

TEST_P(DiskTest, AChatOfShortTurnsIsKeptWhole) {
  for (const SchedulerOptions& options : kinds()) {
    begin(options);
    std::vector<Token> chat;
    for (int turn = 0; turn < 10; ++turn) {
      chat = joined(chat, fake_tokens(10, turn));
      const Recorder& recorder = add({.tokens = chat, .max_tokens = 5});
      harness->drain();
      for (const ScoredToken& scored : recorder.reply) chat.push_back(scored.token);
    }
    reload(options);
    EXPECT_EQ(cached({.tokens = joined(chat, {1, 2})}), 149);
  }
}

TEST_P(DiskTest, AHitInMemoryRenewsItsEntries) {
  begin(kinds()[0]);
  run(prompt);
  const auto all = files();
  const auto yesterday = EntryFolder::Date::clock::now() - std::chrono::hours(24);
  for (const auto& file : all) std::filesystem::last_write_time(file, yesterday);
  std::filesystem::remove(all.front());
  run(prompt);
  ASSERT_EQ(files(), all);
  for (const auto& file : all)
    EXPECT_GT(std::filesystem::last_write_time(file), yesterday + std::chrono::hours(1));
}

TEST_P(DiskTest, ASessionIsKeptOnceItCloses) {
  begin(kinds()[3]);
  add({.tokens = prompt, .max_tokens = 1, .session = 1});
  harness->drain();
  add({.tokens = {1, 2}, .max_tokens = 1, .session = 1}, prompt);
  harness->drain();
  harness->scheduler.close(1);
  reload(kinds()[3]);
  EXPECT_EQ(cached({.tokens = joined(prompt, {1, 2, 3})}), 152);
}

TEST_P(DiskTest, ADraftModelKeepsItsOwnEntries) {
  SchedulerOptions options = kinds()[0];
  options.drafts = {.enabled = true, .costs = {.row = 0.01}};
  options.drafts.model = {.step_cost = 0.01, .context_tokens = 1000, .vocabulary_size = kFakeVocabulary};
  begin(options);
  run(prompt, 100);
  const int written = harness->draft_transfers;
  EXPECT_GT(written, 150 / 8);
  reload(options);
  EXPECT_EQ(cached({.tokens = prompt, .max_tokens = 100}), 149);
  EXPECT_GE(harness->draft_transfers, 150 / 8);
  EXPECT_GT(stats().total_accepted_tokens, 0);
}

TEST_P(DiskTest, AWorkerWritesAllBeforeItEnds) {
  for (const SchedulerOptions& kind : kinds()) {
    ++disk.identity[1];
    const SchedulerOptions options = with_disk(kind, disk);
    for (const int expected : {0, 999}) {
      Worker worker(
          options, [&](const Monitor&) { return std::make_unique<FakeExecutable>(options, GetParam()); }, {});
      Request request{.tokens = fake_tokens(1000, 1), .max_tokens = 3};
      const auto recorder = record(request);
      worker.add(std::move(request));
      recorder->ends.wait(0);
      EXPECT_EQ(recorder->usage.cached_tokens, expected);
      EXPECT_EQ(difference_from_solo(*recorder, options), "");
    }
  }
}

}  // namespace
}  // namespace ingot
