#include <iterator>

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
  while (std::optional<Event> event = next()) {
    reply.text += event->text;
    std::vector<ScoredToken>& tokens = event->kind == Event::Kind::prompt ? reply.prompt : reply.tokens;
    std::move(event->tokens.begin(), event->tokens.end(), std::back_inserter(tokens));
    reply.finish_reason = event->finish_reason;
    reply.usage = event->usage;
  }
  return reply;
}

}  // namespace ingot
