#include <algorithm>
#include <bit>
#include <utility>

#include "base/fail.hpp"
#include "engine/checks.hpp"
#include "engine/internals.hpp"
#include "engine/model_impl.hpp"

namespace ingot {
namespace {

class StepEvents : public EventQueue {
 public:
  explicit StepEvents(const Monitor& monitor) : EventQueue(monitor.cancel), monitor_(monitor) {}

  /// Waits for the step to end. Progress is given in the last `tokens` of the request.
  Prediction await(int64_t tokens) {
    while (const std::optional<Event> event = next()) {
      if (event->finish_reason == FinishReason::cancelled) fail(ErrorCode::cancelled, "cancelled");
      const int64_t done = tokens - (event->progress.total - event->progress.done);
      if (event->kind == Event::Kind::progress && done > 0)
        report(monitor_, {event->progress.stage, done, tokens});
    }
    return {std::move(result_.token), std::move(result_.logits)};
  }

  bool on_token(ReadoutResult result) override {
    result_ = std::move(result);
    return true;
  }

 private:
  const Monitor& monitor_;  // for `await` alone: the worker may hold this object longer
  ReadoutResult result_;
};

/// Adds all of `tokens`, or none.
void add_history(Adjustments& history, std::span<const Token> tokens, bool is_reply) {
  if (is_reply) return history.add_reply(tokens.front());
  Adjustments extended = history;
  extended.add_prompt(tokens);
  history = std::move(extended);
}

}  // namespace

/// The tokens are kept here, and the runtime's copy is only a cache. So a fork, or a session whose step
/// failed, just sends them all again and finds its pages and state by their prefix.
struct Session::Impl {
  std::shared_ptr<LoadedModel> model;
  CacheScope scope{};
  int32_t adapter = kNoAdapter;
  std::vector<Token> tokens;
  Adjustments history;
  SessionId id = kNoSession;  // set while the runtime knows `tokens`

  ~Impl() { close(); }

  void close() {
    if (id != kNoSession) model->worker->close(std::exchange(id, kNoSession));
  }

  Prediction step(std::span<const Token> added, bool is_reply, const StepOptions& options,
                  const Monitor& monitor) {
    check_between("top", options.top, 0, kMaxTopCandidates);
    check_tokens(added, model->vocabulary_size);
    model->check_length(tokens.size() + added.size(), /*needs_reply=*/false);
    Request request = model->make_request(options.sampling, [&] {
      Adjustments extended = history;
      add_history(extended, added, is_reply);
      return extended;
    });
    request.max_tokens = 1;
    request.top = options.top;
    request.logits = options.logits;

    const std::vector<Token> copy(added.begin(), added.end());  // `added` may be a view of `tokens`
    tokens.reserve(std::bit_ceil(tokens.size() + copy.size()));
    try {
      Prediction prediction = run(std::move(request), copy, monitor);
      add_history(history, copy, is_reply);
      tokens.insert(tokens.end(), copy.begin(), copy.end());
      return prediction;
    } catch (...) {
      close();
      throw;
    }
  }

  Prediction run(Request request, std::span<const Token> added, const Monitor& monitor) {
    if (id == kNoSession) {
      request.tokens = tokens;
      id = ++model->last_session;
    }
    request.session = id;
    request.scope = scope;
    request.adapter = adapter;
    request.tokens.insert(request.tokens.end(), added.begin(), added.end());
    const auto events = std::make_shared<StepEvents>(monitor);
    request.listener = events;
    model->worker->add(std::move(request));
    return events->await(std::ssize(added));
  }
};

Session make_session(std::shared_ptr<LoadedModel> model, const CacheScope& scope, int32_t adapter) {
  auto impl = std::make_unique<Internals::Impl<Session>>();
  impl->model = std::move(model);
  impl->scope = scope;
  impl->adapter = adapter;
  return Internals::wrap<Session>(std::move(impl));
}

Session::Session(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Session::Session(Session&& other) noexcept = default;
Session& Session::operator=(Session&& other) noexcept = default;
Session::~Session() = default;

Prediction Session::prefill(std::span<const Token> tokens, const StepOptions& options,
                            const Monitor& monitor) {
  return impl_->step(tokens, /*is_reply=*/false, options, monitor);
}

Prediction Session::decode(Token token, const StepOptions& options) {
  return impl_->step({&token, 1}, /*is_reply=*/true, options, {});
}

Session Session::fork() const {
  impl_->model->worker->share(impl_->id);
  Session twin = make_session(impl_->model, impl_->scope, impl_->adapter);
  twin.impl_->tokens = impl_->tokens;
  twin.impl_->history = impl_->history;
  return twin;
}

std::span<const Token> Session::tokens() const {
  return impl_->tokens;
}

}  // namespace ingot
