#include "runtime/worker.hpp"

#include <gtest/gtest.h>

#include <future>

#include "base/fail.hpp"
#include "runtime/harness.hpp"
#include "support/expect_error.hpp"

namespace ingot {
namespace {

const SchedulerOptions kOptions{.limits = {.rows = 32, .segments = 4, .readouts = 4},
                                .groups = {{.page_tokens = 8, .page_bytes = 1, .pages = 100}},
                                .max_waiting = 100,
                                .images = fake_tower(/*whole=*/false, /*places=*/true)};

std::unique_ptr<Executable> compile_fake(const Monitor& monitor) {
  for (int done = 1; done <= 3; ++done) report(monitor, {.done = done, .total = 3});
  return std::make_unique<FakeExecutable>(kOptions, 2);
}

std::shared_ptr<Recorder> add(Worker& worker, Request request, std::vector<Token> before = {}) {
  auto recorder = record(request, std::move(before));
  worker.add(std::move(request));
  return recorder;
}

/// Fails its first step, once it is told to.
class BreakingExecutable : public FakeExecutable {
 public:
  explicit BreakingExecutable(const std::atomic<bool>& now) : FakeExecutable(kOptions, 2), now_(now) {}

  StepResult wait(Ticket /*ticket*/) override {
    now_.wait(false);
    fail(ErrorCode::device, "out of smoke");
  }

 private:
  const std::atomic<bool>& now_;
};

TEST(Worker, CompilesOnItsThreadAndReportsOnTheCallers) {
  const std::thread::id caller = std::this_thread::get_id();
  int reports = 0;
  const auto compile = [&](const Monitor& monitor) {
    EXPECT_NE(std::this_thread::get_id(), caller);
    return compile_fake(monitor);
  };
  const Worker worker(kOptions, compile, {[&](const Progress& progress) {
                        EXPECT_EQ(std::this_thread::get_id(), caller);
                        EXPECT_EQ(progress.done, ++reports);
                      }});
  EXPECT_EQ(reports, 3);
}

TEST(Worker, ACancelledOrThrowingMonitorStopsTheCompile) {
  Monitor monitor;
  monitor.on_progress = [&](const Progress&) { monitor.cancel.cancel(); };
  EXPECT_ERROR(Worker(kOptions, compile_fake, monitor), ErrorCode::cancelled, "cancelled");
  const Monitor throwing{[](const Progress&) { throw std::range_error("mine"); }};
  EXPECT_THROW(Worker(kOptions, compile_fake, throwing), std::range_error);
}

TEST(Worker, ADeviceFailureReachesEveryClient) {
  std::atomic<bool> now = false;
  Worker worker(kOptions, [&](const Monitor&) { return std::make_unique<BreakingExecutable>(now); }, {});
  std::vector<std::shared_ptr<Recorder>> recorders(10);
  for (auto& recorder : recorders) recorder = add(worker, {.tokens = {1, 2}, .max_tokens = 5});
  now = true;
  now.notify_all();
  for (const auto& recorder : recorders) {
    recorder->ends.wait(0);
    EXPECT_EQ(recorder->failure, "the model has stopped: out of smoke");
  }
  EXPECT_EQ(worker.stats().failure, "the model has stopped: out of smoke");
  EXPECT_ERROR(add(worker, {.tokens = {1}}), ErrorCode::device, "out of smoke");
}

TEST(Worker, ADeviceThatIsShortOfMemoryFailsOnlyTheRequestsThatItCannotRun) {
  struct Cramped : FakeExecutable {
    Cramped() : FakeExecutable(kOptions, 2) {}
    Ticket submit(const Batch& batch) override {
      if (std::ranges::any_of(batch.readouts, &Readout::logits))
        fail(ErrorCode::out_of_memory, "no room for logits");
      return FakeExecutable::submit(batch);
    }
  };
  Worker worker(kOptions, [](const Monitor&) { return std::make_unique<Cramped>(); }, {});
  const auto before = add(worker, {.tokens = fake_tokens(20, 0), .max_tokens = 300});
  const auto greedy = add(worker, {.tokens = fake_tokens(20, 1), .max_tokens = 5, .logits = true});
  greedy->ends.wait(0);
  const auto after = add(worker, {.tokens = fake_tokens(20, 2), .max_tokens = 5});
  EXPECT_EQ(greedy->failure, "no room for logits");
  for (const auto& recorder : {before, after}) {
    recorder->ends.wait(0);
    EXPECT_EQ(recorder->failure, "");
    EXPECT_EQ(difference_from_solo(*recorder, kOptions), "");
  }
  EXPECT_EQ(worker.stats().failure, "");
}

TEST(Worker, MasksAreMadeInOrderAndOutsideItsLock) {
  struct Nosy : FakeConstraint {
    std::optional<TokenMask> mask(int64_t& steps) override {
      running += std::async(std::launch::async, [this] { return worker->stats().running; }).get();
      return FakeConstraint::mask(steps);
    }
    const Worker* worker = nullptr;
    int running = 0;
  };
  Worker worker(kOptions, compile_fake, {});
  const auto nosy = std::make_shared<Nosy>();
  nosy->worker = &worker;
  const auto recorder = add(worker, {.tokens = {1, 2}, .max_tokens = 30, .constraint = nosy});
  recorder->ends.wait(0);
  EXPECT_EQ(nosy->running, 30);
  EXPECT_EQ(difference_from_solo(*recorder, kOptions), "");
}

/// Its fifth mask needs more than a quick try, and then blocks its thread until it is released.
struct StuckConstraint : FakeConstraint {
  std::optional<TokenMask> mask(int64_t& steps) override {
    if (reply.size() == 4 && tries++ == 0) return std::nullopt;
    if (reply.size() == 4) {
      stuck = true;
      stuck.notify_all();
      released.wait(false);
    }
    return FakeConstraint::mask(steps);
  }
  void release() {
    released = true;
    released.notify_all();
  }

  int tries = 0;
  std::atomic<bool> stuck = false;
  std::atomic<bool> released = false;
};

TEST(Worker, OthersRunAndEndWhileAMaskIsStuck) {
  Worker worker(kOptions, compile_fake, {});
  const auto constraint = std::make_shared<StuckConstraint>();
  const auto slow = add(worker, {.tokens = {1, 2}, .max_tokens = 30, .constraint = constraint});
  constraint->stuck.wait(false);
  const auto other = add(worker, {.tokens = {3}, .max_tokens = 200, .constraint = fake_constraint()});
  other->ends.wait(0);
  EXPECT_EQ(slow->ends, 0);
  constraint->release();
  slow->ends.wait(0);
  for (const auto& recorder : {slow, other}) EXPECT_EQ(difference_from_solo(*recorder, kOptions), "");
}

TEST(Worker, AnEndlessMaskHoldsUpNoOtherSlowMaskAndStopsWithItsRequest) {
  Worker worker(kOptions, compile_fake, {});
  struct Endless : FakeConstraint {
    std::optional<TokenMask> mask(int64_t& /*steps*/) override {
      std::this_thread::yield();
      return std::nullopt;
    }
  };
  auto endless = std::make_shared<Endless>();
  const std::weak_ptr<Endless> watched = endless;
  const auto stuck = add(worker, {.tokens = {1}, .max_tokens = 5, .constraint = std::move(endless)});
  const auto slow =
      add(worker,
          {.tokens = {2}, .max_tokens = 20, .constraint = fake_constraint({2 * MaskSource::kSpareSteps})});
  slow->ends.wait(0);
  EXPECT_EQ(difference_from_solo(*slow, kOptions), "");
  stuck->cancel = true;
  stuck->ends.wait(0);
  EXPECT_EQ(stuck->reason, FinishReason::cancelled);
  stuck->request.constraint = nullptr;
  while (!watched.expired()) std::this_thread::yield();  // A leak shows as a hang, which CTest ends.
}

/// Blocks its thread at its fifth token until it is released, and then says that this token was the last.
struct StalledListener : Recorder {
  bool on_token(ReadoutResult result) override {
    Recorder::on_token(std::move(result));
    if (reply.size() < 5) return true;
    stalled = true;
    stalled.notify_all();
    released.wait(false);
    return false;
  }
  void release_and_expect_stop() {
    released = true;
    released.notify_all();
    ends.wait(0);
    EXPECT_EQ(failure, "");
    EXPECT_EQ(reason, FinishReason::stop);
    EXPECT_EQ(reply.size(), 5);
    EXPECT_EQ(usage.prompt_tokens, 2);
    EXPECT_EQ(usage.generated_tokens, 5);
  }

  std::atomic<bool> stalled = false;
  std::atomic<bool> released = false;
};

std::shared_ptr<StalledListener> add_stalled(Worker& worker, Request request) {
  const auto listener = std::make_shared<StalledListener>();
  request.tokens = {1, 2};
  listener->request = request;
  request.listener = listener;
  worker.add(std::move(request));
  listener->stalled.wait(false);
  return listener;
}

TEST(Worker, StepsGoOnWhileAListenerIsStalled) {
  SchedulerOptions recurrent = kOptions;
  recurrent.states = {.slots = 8, .slot_bytes = 1};
  for (const SchedulerOptions& options : {kOptions, recurrent}) {
    Worker worker(options, [&](const Monitor&) { return std::make_unique<FakeExecutable>(options, 2); }, {});
    const auto stalled = add_stalled(worker, {.max_tokens = 400, .stops_on_text = true});
    const int64_t steps = worker.stats().total_steps;
    const auto other = add(worker, {.tokens = {3}, .max_tokens = 200});
    // A step that waits for the listener shows as a hang, which CTest ends.
    while (worker.stats().total_steps < steps + 200) std::this_thread::yield();
    EXPECT_GE(worker.stats().running, 1);  // The stalled one has not run on to its limit.
    stalled->release_and_expect_stop();
    other->ends.wait(0);
    EXPECT_EQ(difference_from_solo(*other, options), "");
    EXPECT_EQ(worker.stats().total_generated_tokens, 205);
    EXPECT_EQ(worker.stats().running, 0);
  }
}

TEST(Worker, ALateStopOutranksTheLimitOrErrorThatFollowedIt) {
  for (const int masks : {100, 10}) {
    Worker worker(kOptions, compile_fake, {});
    const auto constraint = fake_constraint();
    constraint->masks_left = masks;
    const auto stalled = add_stalled(worker, {.max_tokens = 50, .constraint = constraint});
    while (worker.stats().running > 0) std::this_thread::yield();
    stalled->release_and_expect_stop();
    EXPECT_EQ(worker.stats().total_generated_tokens, 5);
  }
}

TEST(Worker, AListenerThatThrowsFailsOnlyItsRequest) {
  Worker worker(kOptions, compile_fake, {});
  const auto thrower = std::make_shared<Recorder>();  // It knows no request, so any progress is wrong.
  worker.add({.tokens = {1, 2}, .max_tokens = 300, .listener = thrower});
  const auto other = add(worker, {.tokens = {3}, .max_tokens = 20});
  other->ends.wait(0);
  EXPECT_EQ(thrower->failure, "progress goes forward");
  EXPECT_EQ(thrower->ends, 1);
  EXPECT_EQ(difference_from_solo(*other, kOptions), "");
}

TEST(MaskThread, ARequestWithManyLongMasksHasOneUnderWayAndLeavesRoomForOthers) {
  struct Counted : FakeConstraint {
    std::optional<TokenMask> mask(int64_t& /*steps*/) override {
      ++tries;
      std::this_thread::yield();
      return std::nullopt;
    }
    std::atomic<int> tries = 0;
  };
  MaskThread thread([] {});
  const auto defer = [&](std::shared_ptr<Constraint> constraint, uint64_t group) {
    const auto source = std::make_shared<MaskSource>(std::move(constraint));
    source->group = group;
    int64_t spare_steps = 0;
    EXPECT_FALSE(source->make_quickly(spare_steps));
    thread.add(source);
    source->defer();
    return source;
  };
  std::vector<std::shared_ptr<Counted>> endless;
  for (int choice = 0; choice < 10; ++choice) defer(endless.emplace_back(std::make_shared<Counted>()), 1);
  const auto other = defer(fake_constraint({20 * MaskSource::kSpareSteps}), 2);
  while (other->pending()) std::this_thread::yield();  // Starving shows as a hang, which CTest ends.
  for (const auto& later : std::span(endless).subspan(1)) EXPECT_LE(later->tries, 2);
}

TEST(Worker, AnImageThatCannotBeEncodedFailsOneRequest) {
  struct Picky : FakeExecutable {
    Picky() : FakeExecutable(kOptions, 2) {}
    Features encode(const Picture& picture, int stage) override {
      if (picture.width == 1 && stage == 1) fail(ErrorCode::out_of_memory, "too narrow");
      return FakeExecutable::encode(picture, stage);
    }
  };
  Worker worker(kOptions, [](const Monitor&) { return std::make_unique<Picky>(); }, {});
  const auto bad =
      add(worker, {.tokens = fake_tokens(20, 0), .images = {fake_image(2, 1, 3, 0)}, .max_tokens = 5});
  const auto good =
      add(worker, {.tokens = fake_tokens(20, 0), .images = {fake_image(2, 2, 3, 0)}, .max_tokens = 5});
  good->ends.wait(0);
  EXPECT_EQ(bad->failure, "too narrow");
  EXPECT_EQ(good->reply.size(), 5);
  EXPECT_EQ(difference_from_solo(*good, kOptions), "");
}

TEST(Worker, RunsTheDraftModelOnItsThreadToo) {
  SchedulerOptions options = kOptions;
  options.drafts = {.enabled = true, .model = DraftModelTraits{0.1, 200, kFakeVocabulary}};
  const std::thread::id caller = std::this_thread::get_id();
  const auto compile_draft = [&](const Monitor&) {
    EXPECT_NE(std::this_thread::get_id(), caller);
    return fake_draft(kOptions, 2, /*flaw=*/5);
  };
  Worker worker(options, compile_fake, {}, Worker::Draft{kOptions, compile_draft});
  const auto recorder = add(worker, {.tokens = {1, 2}, .max_tokens = 100});
  recorder->ends.wait(0);
  EXPECT_EQ(difference_from_solo(*recorder, kOptions), "");
  EXPECT_LT(worker.stats().total_steps, 60);
}

TEST(Worker, SessionsOnSeveralThreadsShareTheirSteps) {
  constexpr int kThreads = 4;
  constexpr int kSteps = 50;
  Worker worker(kOptions, compile_fake, {});
  std::atomic<int> ready = 0;
  std::vector<std::thread> threads;
  std::vector<std::shared_ptr<Recorder>> last(kThreads);
  for (int i = 0; i < kThreads; ++i) {
    threads.emplace_back([&, i] {
      for (++ready; ready < kThreads;) std::this_thread::yield();
      std::vector<Token> before;
      for (const Token token : fake_tokens(kSteps, i)) {
        last[i] = add(worker, {.tokens = {token}, .max_tokens = 1, .session = SessionId(i + 1)}, before);
        last[i]->ends.wait(0);
        before.push_back(token);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const auto& recorder : last) EXPECT_EQ(difference_from_solo(*recorder, kOptions), "");
  EXPECT_LT(worker.stats().total_steps, kThreads * kSteps);
}

}  // namespace
}  // namespace ingot
