// A route's path, a line break and a body: through the server's routes, to the first tokens of a tiny model.
#include <fstream>
#include <nlohmann/json.hpp>
#include <random>
#include <semaphore>

#include "fuzz/target.hpp"
#include "ingot/engine.hpp"
#include "server/routes.hpp"
#include "support/temp_folder.hpp"

namespace ingot::server {
namespace {

using Plain = nlohmann::json;  // Its parser takes nothing but JSON in UTF-8.

/// It sees images, and its template has tools and reasoning.
Model load_model() {
  const TempFolder folder;
  std::filesystem::copy("tests/fixtures/qwen3_vl", folder.path());
  std::filesystem::copy("tests/support/assistant.jinja", folder.path() / "chat_template.jinja");
  return Engine({.device = DeviceKind::cpu, .threads = 1})
      .load(folder.path(), {.context_tokens = 768, .max_running = 2, .max_waiting = 2, .image_tokens = 16});
}

struct Service {
  Model model = load_model();
  Routes routes{{model, "tiny"}, {}, {}, std::chrono::hours(1)};  // It lists no host, so it fetches nothing.
};

void check_stream(std::string_view events) {
  require(events.ends_with("\n\n"), "a stream is whole events");
  for (size_t at = 0; (at = events.find("data: ")) != std::string_view::npos;) {
    const size_t end = events.find('\n', at);
    const std::string_view data = events.substr(at, end - at).substr(6);
    require(data == "[DONE]" || Plain::accept(data), "an event is JSON");
    require(data.find(R"("code":"internal_error")") == std::string_view::npos, "no stream fails");
    events.remove_prefix(end);
  }
}

/// Runs a task as the transport would, and interrupts one that goes on for long.
HttpResponse finish(const std::shared_ptr<HttpTask>& task, const Model& model) {
  constexpr int max_steps = 6;
  const int64_t last_step = model.stats().total_steps + max_steps;
  static std::counting_semaphore<> ready(0);
  task->on_ready([] { ready.release(); });
  std::string events;
  while (!task->advance(events)) {
    if (model.stats().total_steps > last_step) {
      task->interrupt();
    } else {
      std::ignore = ready.try_acquire_for(std::chrono::milliseconds(10));
    }
  }
  if (!task->streams()) return task->result();
  check_stream(events);
  return {.body = "{}"};
}

std::pair<std::string_view, std::string_view> split(std::string_view input) {
  const size_t end = std::min(input.find('\n'), input.size());
  return {input.substr(0, end), input.substr(end)};
}

void serve(std::string_view input) {
  static Service service;
  const auto [path, body] = split(input);
  const HttpRequest request{.method = "POST", .path = std::string(path), .body = std::string(body)};
  std::optional<HttpResponse> screened = service.routes.screen(request);
  HttpResponse response = screened ? std::move(*screened) : service.routes.handle(request);
  while (response.task) response = finish(response.task, service.model);

  if (response.body.starts_with("event: ")) return check_stream(response.body);  // One that failed at once.
  require(Plain::accept(response.body), "a response is JSON");
  if (response.status == 200) {
    require(Plain::accept(body), "only JSON is accepted");
    return;
  }
  Plain error = Plain::parse(response.body)["error"];
  require(error["message"].is_string() && !error["message"].get<std::string>().empty(), "a refusal says why");
  const bool interrupted = error["message"] == shutdown_error().message;
  require(interrupted || (response.status >= 400 && response.status < 500), "a refusal is a 4xx");
  require(service.model.stats().failure.empty(), "the model goes on");
}

/// A random container of `value`, and a random value in that.
std::pair<Plain*, Plain::iterator> pick(Plain& value, std::mt19937& random) {
  const auto item = std::next(value.begin(), static_cast<ptrdiff_t>(random() % value.size()));
  if (item->is_structured() && !item->empty() && random() % 4 != 0) return pick(*item, random);
  return {&value, item};
}

/// Moves a value from one body into another. Changes to bytes alone seldom leave JSON.
std::string graft(std::string_view input, std::string_view other, unsigned seed) {
  Plain stock = Plain::parse(split(input).second, nullptr, /*allow_exceptions=*/false);
  Plain donor = Plain::parse(split(other).second, nullptr, /*allow_exceptions=*/false);
  if (!stock.is_object() || stock.empty() || !donor.is_object() || donor.empty()) return {};
  std::mt19937 random(seed);
  const auto [container, place] = pick(stock, random);
  const auto [source, scion] = pick(donor, random);
  if (random() % 3 == 0) {
    *place = *scion;
  } else if (container->is_array()) {
    container->insert(place, *scion);
  } else if (source->is_object()) {
    (*container)[scion.key()] = *scion;
  } else {
    container->erase(place);
  }
  return std::string(split(input).first) + '\n' + stock.dump();
}

}  // namespace
}  // namespace ingot::server

FUZZ_TARGET(ingot::server::serve)

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerCustomCrossOver(const char* input, size_t size, const char* other,
                                            size_t other_size, char* out, size_t room, unsigned seed) {
  const std::string grafted = ingot::server::graft({input, size}, {other, other_size}, seed);
  return grafted.size() > room ? 0 : grafted.copy(out, room);
}
