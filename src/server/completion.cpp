#include "server/completion.hpp"

#include <fmt/core.h>
#include <openssl/rand.h>

#include <array>
#include <chrono>
#include <stdexcept>
#include <utility>

#include "server/completion_memory.hpp"
#include "server/http/log.hpp"

namespace ingot::server {
namespace {

class CompletionTask : public HttpTask {
 public:
  CompletionTask(const Model& model, const CompletionRequest& request, const MakeWriter& make_writer,
                 Metrics& metrics, std::chrono::seconds max_lag)
      : metrics_(metrics),
        max_lag_(max_lag),
        samples_(request.samples),
        stream_(request.stream),
        memory_(request) {
    const PreparedRequest prepared = model.prepare(request.prompts, samples_, request.options);
    writer_ = make_writer();
    writer_->begin(prepared);
    memory_.admit(request, prepared, model.context_tokens(), *writer_);
    generations_ = prepared.start();
    unfinished_ = generations_.size();
  }

  bool streams() const override { return stream_; }

  void on_ready(const std::function<void()>& wake) override {
    for (Generation& generation : generations_) generation.on_ready(wake);
  }

  bool advance(std::string& body) override {
    if (!std::exchange(begun_, true) && stream_) writer_->stream_start(body);
    if (std::exchange(silent_, false) && stream_) writer_->stream_keep_alive(body);
    try {
      if (!error_) drain(body);
    } catch (const std::exception& exception) {
      error_ = describe(exception);
    }
    if (!error_ && unfinished_ > 0) return false;
    generations_.clear();
    if (!error_) metrics_.observe_completion(elapsed_seconds());
    if (stream_) error_ ? writer_->stream_error(*error_, body) : writer_->stream_end(usage_, body);
    return true;
  }

  void interrupt() override { error_ = shutdown_error(); }
  void keep_alive() override { silent_ = true; }
  std::string reason() const override { return error_ ? error_->message : ""; }

  HttpResponse result() override { return error_ ? writer_->failure(*error_) : writer_->whole(usage_); }

 private:
  using Clock = std::chrono::steady_clock;

  double elapsed_seconds() const { return std::chrono::duration<double>(Clock::now() - started_).count(); }

  /// Takes the events that are ready, one from each choice in turn. A backlog is sent in pieces.
  void drain(std::string& body) {
    constexpr size_t piece_bytes = 64 << 10;
    for (bool any = true; any && body.size() < piece_bytes;) {
      any = false;
      for (size_t choice = 0; choice < generations_.size(); ++choice) {
        std::optional<Event> event = generations_[choice].poll();
        if (!event) continue;
        any = true;
        take(choice, std::move(*event), body);
      }
    }
  }

  void take(size_t choice, Event event, std::string& body) {
    if (stream_ && Clock::now() - event.time > max_lag_) {
      throw Refusal(
          {408,
           fmt::format("the client fell behind the stream by more than the limit of {} s", max_lag_.count()),
           "slow_reader"});
    }
    if (event.kind == Event::Kind::finish) {
      // If it was not the server that cancelled, the client has left.
      if (event.finish_reason == FinishReason::cancelled) throw Refusal(shutdown_error());
      if (event.looped) {
        log_info(
            fmt::format("a reply with no token limit kept repeating itself, and was ended after {} tokens",
                        event.usage.generated_tokens));
      }
      --unfinished_;
      usage_.generated_tokens += event.usage.generated_tokens;
      usage_.reasoning_tokens += event.usage.reasoning_tokens;
      if (choice % samples_ == 0) {  // A prompt counts once, however often it is sampled.
        usage_.prompt_tokens += event.usage.prompt_tokens;
        usage_.cached_tokens += event.usage.cached_tokens;
      }
    } else if (event.kind == Event::Kind::text) {
      if (!std::exchange(has_token_, true)) metrics_.observe_first_token(elapsed_seconds());
    }
    if (!stream_) memory_.keep(event, *writer_);
    writer_->take(choice, std::move(event), body);
  }

  std::unique_ptr<ReplyWriter> writer_;
  Metrics& metrics_;
  std::chrono::seconds max_lag_;
  int samples_;
  bool stream_;
  CompletionMemory memory_;
  Clock::time_point started_ = Clock::now();
  std::vector<Generation> generations_;
  size_t unfinished_ = 0;
  bool begun_ = false;
  bool silent_ = false;
  bool has_token_ = false;
  Usage usage_;
  std::optional<ApiError> error_;
};

}  // namespace

std::string random_id(std::string_view prefix) {
  std::array<uint64_t, 2> bits{};
  if (RAND_bytes(reinterpret_cast<unsigned char*>(bits.data()), sizeof bits) != 1)
    throw std::runtime_error("the system gave no random numbers");
  return fmt::format("{}{:016x}{:016x}", prefix, bits[0], bits[1]);
}

HttpResponse start_completion(const Model& model, const CompletionRequest& request,
                              const MakeWriter& make_writer, Metrics& metrics, std::chrono::seconds max_lag) {
  // The last header keeps nginx from holding events back.
  return {.headers = {{"Content-Type", "text/event-stream; charset=utf-8"},
                      {"Cache-Control", "no-cache"},
                      {"X-Accel-Buffering", "no"}},
          .task = std::make_shared<CompletionTask>(model, request, make_writer, metrics, max_lag)};
}

}  // namespace ingot::server
