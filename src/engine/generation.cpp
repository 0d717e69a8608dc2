#include <iterator>

#include "engine/checks.hpp"
#include "engine/internals.hpp"
#include "engine/model_impl.hpp"

namespace ingot {

struct Generation::Impl {
  std::shared_ptr<LoadedModel> model;
  std::shared_ptr<EventQueue> events;

  ~Impl() { events->abandon(); }
};

Generation make_generation(std::shared_ptr<LoadedModel> model, std::shared_ptr<EventQueue> events) {
  auto impl = std::make_unique<Internals::Impl<Generation>>();
  impl->model = std::move(model);
  impl->events = std::move(events);
  return Internals::wrap<Generation>(std::move(impl));
}

Generation::Generation(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Generation::Generation(Generation&& other) noexcept = default;
Generation& Generation::operator=(Generation&& other) noexcept = default;
Generation::~Generation() = default;

std::optional<Event> Generation::next() {
  return impl_->events->next();
}

std::optional<Event> Generation::poll() {
  return impl_->events->poll();
}

void Generation::on_ready(std::function<void()> wake) {
  impl_->events->on_ready(std::move(wake));
}

Reply Generation::collect() {
  Reply reply;
  while (const std::optional<Event> event = next()) reply.add(*event);
  return reply;
}

void Reply::add(const Event& event) {
  switch (event.kind) {
    case Event::Kind::progress:
      break;
    case Event::Kind::prompt:
      prompt.insert(prompt.end(), event.tokens.begin(), event.tokens.end());
      break;
    case Event::Kind::text:
      text += event.text;
      tokens.insert(tokens.end(), event.tokens.begin(), event.tokens.end());
      break;
    case Event::Kind::reasoning:
      reasoning += event.text;
      break;
    case Event::Kind::tool_call:
      check_between("call_index", event.call_index, 0, std::ssize(tool_calls));
      if (event.call_index == std::ssize(tool_calls))
        tool_calls.push_back({event.call.id, event.call.name, {}});
      tool_calls[event.call_index].arguments += event.call.arguments;
      break;
    case Event::Kind::finish:
      finish_reason = event.finish_reason;
      stop_text = event.stop_text;
      usage = event.usage;
      looped = event.looped;
      break;
  }
}

}  // namespace ingot
