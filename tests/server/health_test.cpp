// Faults that no client can bring about at will, so these tests go beneath the command.
#include <gtest/gtest.h>

#include <thread>

#include "base/fail.hpp"
#include "engine/internals.hpp"
#include "engine/model_impl.hpp"
#include "ingot/engine.hpp"
#include "server/routes.hpp"

namespace ingot::server {
namespace {

/// Fails its first step, once it is told to.
class BrokenDevice : public Executable {
 public:
  explicit BrokenDevice(const std::atomic<bool>& now) : now_(now) {}

  int depth() const override { return 1; }
  Ticket submit(const Batch& /*batch*/) override { return 0; }
  StepResult wait(Ticket /*ticket*/) override {
    now_.wait(false);
    fail(ErrorCode::device, "out of smoke");
  }

 private:
  const std::atomic<bool>& now_;
};

Model load_broken(const std::atomic<bool>& now) {
  Model model =
      Engine({.device = DeviceKind::cpu, .threads = 1}).load("tests/fixtures/llama", {.max_running = 1});
  LoadedModel& loaded = Internals::of(model);
  const MemoryPlan& memory = loaded.memory->plan();
  loaded.worker.emplace(
      SchedulerOptions{memory.options.limits, memory.groups, 8, memory.states()},
      [&](const Monitor&) { return std::make_unique<BrokenDevice>(now); }, Monitor());
  return model;
}

/// Runs a task to its end, and returns what it streamed.
std::string finish(HttpTask& task) {
  std::string body;
  while (!task.advance(body)) std::this_thread::yield();
  return body;
}

bool has(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

TEST(Health, AnEngineFailureReachesTheProbeAndEveryClient) {
  std::atomic<bool> now = false;
  Routes routes({load_broken(now), "tiny"}, {}, {}, std::chrono::hours(1));
  const auto ask = [&](const char* path, const char* body = "") {
    HttpRequest request;
    request.path = path;
    request.body = body;
    return routes.handle(request);
  };
  const HttpResponse running = ask("/v1/completions", R"({"prompt": "a", "stream": true})");
  const HttpResponse waiting = ask("/v1/completions", R"({"prompt": "b"})");
  EXPECT_EQ(ask("/health").status, 200);
  now = true;
  now.notify_all();

  const std::string events = finish(*running.task);
  EXPECT_TRUE(has(events, "out of smoke") && events.ends_with("data: [DONE]\n\n")) << events;
  finish(*waiting.task);
  EXPECT_EQ(waiting.task->result().status, 500);
  const HttpResponse health = ask("/health");
  EXPECT_EQ(health.status, 503);
  EXPECT_TRUE(has(health.body, "out of smoke")) << health.body;
  EXPECT_TRUE(has(ask("/metrics").body, "\ningot_healthy 0\n"));
  EXPECT_EQ(ask("/v1/completions", R"({"prompt": "c"})").status, 500);
}

TEST(Health, AReaderThatFallsBehindIsToldSo) {
  const Model model = Engine({.device = DeviceKind::cpu, .threads = 1}).load("tests/fixtures/llama");
  Routes routes({model, "tiny"}, {}, {}, std::chrono::seconds(1));
  HttpRequest request;
  request.path = "/v1/completions";
  request.body = R"({"prompt": "a", "stream": true, "max_tokens": null, "ignore_eos": true})";
  const HttpResponse response = routes.handle(request);
  while (model.stats().total_generated_tokens == 0) std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::milliseconds(1100));

  const std::string events = finish(*response.task);
  EXPECT_TRUE(has(events, "slow_reader") && events.ends_with("data: [DONE]\n\n")) << events;
  while (model.stats().running > 0) std::this_thread::yield();
  EXPECT_EQ(model.stats().cache_used_bytes, 0);
}

}  // namespace
}  // namespace ingot::server
