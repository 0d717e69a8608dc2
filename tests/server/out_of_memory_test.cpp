// Fails each allocation of a request in turn, from reading its body to writing its response.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <thread>

#include "ingot/engine.hpp"
#include "server/routes.hpp"
#include "support/failing_new.hpp"

namespace ingot::server {
namespace {

/// As the transport would, which answers an exception with 500.
int status_of(Routes& routes, const HttpRequest& request) {
  try {
    HttpResponse response = routes.handle(request);
    while (const std::shared_ptr<HttpTask> task = response.task) {
      for (std::string events; !task->advance(events);) std::this_thread::yield();
      if (task->streams()) return task->reason().empty() ? 200 : 503;
      response = task->result();
    }
    return response.status;
  } catch (const std::bad_alloc&) {
    return 500;
  }
}

TEST(OutOfMemory, FailsOnlyItsOwnRequestOnEveryApi) {
#ifndef NDEBUG
  GTEST_SKIP() << "nlohmann 3.11.2 fails an assertion of its own on a value that it could only half make";
#endif
  const Model model = Engine({.device = DeviceKind::cpu, .threads = 1}).load("tests/fixtures/llama");
  Routes routes({model, "tiny"}, {}, {}, std::chrono::hours(1));
  constexpr std::string_view messages = R"("messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2)";
  const std::pair<const char*, std::string> cases[] = {
      {"/v1/chat/completions", fmt::format(R"({}, "n": 2, "logprobs": true, "top_logprobs": 1)", messages)},
      {"/v1/messages", std::string(messages)},
      {"/v1/responses", R"("input": "Hi", "max_output_tokens": 2)"}};
  for (const auto& [path, fields] : cases) {
    for (const bool stream : {false, true}) {
      const std::string body = fmt::format(R"({{{}, "temperature": 0, "stream": {}}})", fields, stream);
      const HttpRequest request{.method = "POST", .path = path, .body = body};
      int failures = 0;
      for (int allowed = 0; allowed == 0 || FailingNew::failed(); ++allowed) {
        int status = 0;
        {
          const FailingNew failing(allowed, /*lasting=*/false);
          status = status_of(routes, request);
        }
        ASSERT_TRUE(status == 200 || (FailingNew::failed() && status >= 500)) << body << " after " << allowed;
        failures += status == 200 ? 0 : 1;
      }
      EXPECT_GT(failures, 100) << body;
    }
  }
  EXPECT_EQ(model.stats().failure, "");
}

}  // namespace
}  // namespace ingot::server
