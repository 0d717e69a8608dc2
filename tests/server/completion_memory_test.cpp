// Replies that are not streamed, under a limit that is small enough to reach at once.
#include <gmock/gmock.h>

#include <thread>

#include "ingot/engine.hpp"
#include "server/openai/reply.hpp"

namespace ingot::server {
namespace {

using testing::HasSubstr;

class UnstreamedReply : public testing::Test {
 protected:
  /// It has no token limit, and never samples an end token.
  static CompletionRequest scored_choices() {
    CompletionRequest request{.prompts = {Chat().add("user", "Hi")}, .samples = 4};
    request.options.sampling = {.temperature = 2, .seed = 1};
    for (Token token = 499; token < 512; ++token) request.options.sampling.logit_bias[token] = -100;
    request.options.logprobs = 20;
    return request;
  }

  /// Also notes the most that was held meanwhile.
  HttpResponse answer(CompletionRequest request) {
    request.held = HeldBytes(total);
    const size_t before = total.bytes;
    const auto make_writer = [&] {
      return make_openai_writer(served, {.chat = true, .logprobs = request.options.logprobs.has_value()},
                                request);
    };
    std::shared_ptr<HttpTask> task = start_completion(served.model, request, make_writer, latencies, {}).task;
    for (std::string unused; !task->advance(unused);) std::this_thread::yield();
    counted = total.bytes - before;
    HttpResponse response = task->result();
    task = nullptr;
    EXPECT_EQ(total.bytes, before);
    return response;
  }

  HeldBytes::Total total{.limit = size_t{4} << 20};
  size_t counted = 0;
  Latencies latencies;
  ServedModel served{Engine({.device = DeviceKind::cpu, .threads = 1}).load("tests/fixtures/llama"), "tiny"};
};

TEST_F(UnstreamedReply, IsCountedAtNoLessThanItsSize) {
  CompletionRequest request = scored_choices();
  request.options.max_tokens = 50;
  const HttpResponse response = answer(request);
  EXPECT_EQ(response.status, 200);
  EXPECT_GT(counted, response.body.size());
  EXPECT_LT(counted, 3 * response.body.size());
}

TEST_F(UnstreamedReply, EndsWhenItPassesTheLimitOfOneRequest) {
  const HttpResponse response = answer(scored_choices());
  EXPECT_EQ(response.status, 400);
  EXPECT_THAT(response.body, HasSubstr("passes the limit of 2.0 MiB for one request"));
  EXPECT_LE(counted, total.limit / 2);
}

TEST_F(UnstreamedReply, IsEndedForOtherRequestsOnlyOnceItIsLarge) {
  const HeldBytes others(total);
  others.add(total.limit);
  EXPECT_EQ(answer(scored_choices()).status, 503);
  CompletionRequest ordinary = scored_choices();
  ordinary.options.logprobs.reset();
  ordinary.options.max_tokens = 600;
  EXPECT_EQ(answer(ordinary).status, 200);
  EXPECT_GT(counted, HeldBytes::large);
}

TEST_F(UnstreamedReply, ThatIsSureToBeLargeIsRefusedBeforeItRuns) {
  for (const bool ignore_eos : {false, true}) {
    CompletionRequest request = scored_choices();
    request.options.max_tokens = 100;
    request.options.min_tokens = ignore_eos ? 0 : 100;
    request.options.ignore_eos = ignore_eos;
    EXPECT_EQ(answer(request).status, 200);

    const HeldBytes others(total);
    others.add(total.limit - counted / 2);
    try {
      answer(request);
      ADD_FAILURE() << "it was started";
    } catch (const Refusal& refusal) {
      EXPECT_EQ(refusal.error().code, "memory_full");
    }
  }
}

TEST_F(UnstreamedReply, ThatTheServerCancelledIsNoSuccess) {
  const CompletionRequest request = scored_choices();
  request.options.cancel.cancel();
  EXPECT_THAT(answer(request).body, HasSubstr("shutting_down"));
}

}  // namespace
}  // namespace ingot::server
