#include "runtime/encoder/text_queue.hpp"

#include <gmock/gmock.h>

#include <future>

#include "base/fail.hpp"
#include "runtime/encoder/encoder_worker.hpp"
#include "support/expect_error.hpp"

namespace ingot {
namespace {

using testing::ElementsAre;

EncoderRequest request_of_lengths(std::initializer_list<int> lengths) {
  EncoderRequest request{.take = [](size_t, std::span<const float>) {}};
  for (const int length : lengths) request.texts.push_back({std::vector(length, 1), std::vector(length, 0)});
  return request;
}

std::vector<size_t> lengths_of_step(TextQueue& queue, int most_rows, int most_texts) {
  std::vector<size_t> lengths;
  for (const TextQueue::Choice& choice : queue.choose(most_rows, most_texts))
    lengths.push_back(choice.text().tokens.size());
  return lengths;
}

TEST(TextQueue, RequestsShareAStepInTurn) {
  TextQueue queue;
  queue.add(request_of_lengths({3, 4, 5, 6}));
  queue.add(request_of_lengths({2}));
  EXPECT_THAT(lengths_of_step(queue, 10, 8), ElementsAre(3, 2, 4));
  EXPECT_EQ(queue.take_ended().size(), 1);
  EXPECT_THAT(lengths_of_step(queue, 100, 1), ElementsAre(5));
}

TEST(TextQueue, ATextLongerThanAStepRunsAloneAndSoon) {
  TextQueue queue;
  queue.add(request_of_lengths({6, 6, 6}));
  queue.add(request_of_lengths({50}));
  EXPECT_THAT(lengths_of_step(queue, 10, 8), ElementsAre(6));
  EXPECT_THAT(lengths_of_step(queue, 10, 8), ElementsAre(50));
}

/// A step waits until the test lets it go, and then throws if it has a text of `kFaultyLength`.
class GatedEncoder final : public Executable {
 public:
  static constexpr int kFaultyLength = 7;

  GatedEncoder(std::shared_future<void> gate, ErrorCode fault) : gate_(std::move(gate)), fault_(fault) {}
  int depth() const override { return 1; }
  Ticket submit(const Batch& batch) override {
    gate_.wait();
    if (batch.segments[0].length == kFaultyLength) fail(fault_, "a fault");
    return batch.readouts.size();
  }
  StepResult wait(Ticket ticket) override { return StepResult(ticket); }

 private:
  std::shared_future<void> gate_;
  ErrorCode fault_;
};

class EncoderWorkerTest : public testing::Test {
 protected:
  using Outcome = std::future<std::optional<ErrorCode>>;

  EncoderWorker start(ErrorCode fault) {
    return {{.step_rows = 8,
             .step_texts = 1,
             .page_tokens = 4,
             .max_waiting = 1,
             .feature_width = 1,
             .features = {0}},
            [&](const Monitor&) { return std::make_unique<GatedEncoder>(gate.get_future(), fault); },
            {}};
  }

  static Outcome add(EncoderWorker& worker, EncoderRequest request) {
    const auto promise = std::make_shared<std::promise<std::optional<ErrorCode>>>();
    request.end = [promise](const std::optional<Error>& error) {
      promise->set_value(error ? std::optional(error->code()) : std::nullopt);
    };
    Outcome outcome = promise->get_future();
    worker.add(std::move(request));
    return outcome;
  }

  std::promise<void> gate;
};

TEST_F(EncoderWorkerTest, LackOfMemoryFailsOnlyItsStep) {
  EncoderWorker worker = start(ErrorCode::out_of_memory);
  Outcome faulty = add(worker, request_of_lengths({GatedEncoder::kFaultyLength, 2}));
  Outcome sound = add(worker, request_of_lengths({3, 3}));
  EXPECT_ERROR(add(worker, request_of_lengths({3})), ErrorCode::overloaded, "the queue is full");
  gate.set_value();
  EXPECT_EQ(faulty.get(), ErrorCode::out_of_memory);
  EXPECT_EQ(sound.get(), std::nullopt);
  EXPECT_EQ(worker.stats().total_prompt_tokens, 6);
}

TEST_F(EncoderWorkerTest, AFailedDeviceStopsTheModel) {
  EncoderWorker worker = start(ErrorCode::device);
  Outcome faulty = add(worker, request_of_lengths({GatedEncoder::kFaultyLength}));
  Outcome waiting = add(worker, request_of_lengths({3}));
  gate.set_value();
  EXPECT_EQ(faulty.get(), ErrorCode::device);
  EXPECT_EQ(waiting.get(), ErrorCode::device);
  EXPECT_EQ(worker.stats().failure, "a fault");
  EXPECT_ERROR(add(worker, request_of_lengths({3})), ErrorCode::device, "the model has stopped");
}

TEST_F(EncoderWorkerTest, ACancelledRequestRunsNoFurtherStep) {
  EncoderWorker worker = start(ErrorCode::device);
  const EncoderRequest request = request_of_lengths({3, 3, 3});
  Outcome outcome = add(worker, request);
  request.cancel.cancel();
  gate.set_value();
  EXPECT_EQ(outcome.get(), ErrorCode::cancelled);
  EXPECT_LE(worker.stats().total_steps, 1);
}

}  // namespace
}  // namespace ingot
