#include "server/completion.hpp"

#include <fmt/core.h>
#include <openssl/rand.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <stdexcept>
#include <utility>

#include "base/fail.hpp"
#include "server/http/log.hpp"

namespace ingot::server {
namespace {

constexpr size_t usual_token_text_bytes = 4;
/// A token's id, as the engine and the response keep it.
constexpr size_t plain_token_bytes = 24;
/// A scored candidate in JSON: its names and its logprob, and for each byte of its text, that byte and its
/// number.
constexpr size_t candidate_json_bytes = 60;
constexpr size_t json_bytes_per_text_byte = 5;
/// A reply is not ended for what other requests hold until it has grown to this.
constexpr size_t spared_reply_bytes = 4 * HeldBytes::large;

std::string sized(size_t bytes) {
  return format_bytes(static_cast<int64_t>(bytes));
}

/// Counts what a completion holds in its request's `HeldBytes`, for as long as this object lives: images,
/// schemas, prompts, and replies that are not streamed. A call that passes a limit throws a `Refusal`.
class CompletionMemory {
 public:
  explicit CompletionMemory(const CompletionRequest& request);
  CompletionMemory(const CompletionMemory&) = delete;
  CompletionMemory& operator=(const CompletionMemory&) = delete;
  ~CompletionMemory() { held_.remove(bytes_); }

  /// At the door. It counts what the request is sure to hold, the tokens of `min_tokens` and `ignore_eos`
  /// too, and refuses one whose replies would not fit at the length that it asks for.
  void admit(const CompletionRequest& request, const PreparedRequest& prepared, int context_tokens,
             const ReplyWriter& writer);
  /// For an event that is kept until the response is written.
  void keep(const Event& event, const ReplyWriter& writer);

 private:
  /// What a token costs, whose text and top candidates have `text_bytes` together.
  size_t token_bytes(size_t text_bytes) const;
  size_t with_copies(size_t json_bytes) const;
  void add(size_t bytes, size_t spared_bytes);

  HeldBytes held_;
  size_t choices_;
  size_t candidates_;  // That are scored at each token. 0 without logprobs.
  size_t bytes_ = 0;
  size_t reserved_bytes_ = 0;  // Of `bytes_`, those for tokens that are sure to come.
};

CompletionMemory::CompletionMemory(const CompletionRequest& request)
    : held_(request.held),
      choices_(request.prompts.size() * request.samples),
      candidates_(request.options.logprobs ? 1 + *request.options.logprobs : 0) {}

/// One choice at a time is copied twice on its way into the response.
size_t CompletionMemory::with_copies(size_t json_bytes) const {
  return json_bytes + 2 * json_bytes / choices_;
}

size_t CompletionMemory::token_bytes(size_t text_bytes) const {
  if (candidates_ == 0) return plain_token_bytes;
  const size_t scores = 2 * sizeof(ScoredToken) + candidates_ * sizeof(Candidate);
  return plain_token_bytes + scores +
         with_copies(candidates_ * candidate_json_bytes + text_bytes * json_bytes_per_text_byte);
}

void CompletionMemory::admit(const CompletionRequest& request, const PreparedRequest& prepared,
                             int context_tokens, const ReplyWriter& writer) {
  const GenerateOptions& options = request.options;
  const size_t usual_token = token_bytes(candidates_ * usual_token_text_bytes);
  size_t certain = prepared.held_bytes() + with_copies(writer.echoed_bytes());
  size_t replies = 0;
  size_t sure_replies = 0;
  for (size_t prompt = 0; prompt < request.prompts.size(); ++prompt) {
    const size_t tokens = prepared.prompt_tokens(prompt).size();
    if (options.prompt_logprobs) certain += request.samples * tokens * usual_token;
    // A reply with no limit ends when the model likes. It is counted as it grows.
    const int room = context_tokens - static_cast<int>(tokens);
    const size_t asked =
        std::min(options.max_tokens.value_or(options.ignore_eos ? room : options.min_tokens), room);
    if (request.stream) continue;
    const size_t per_token = request.samples * (usual_token + with_copies(usual_token_text_bytes));
    replies += asked * per_token;
    sure_replies += (options.ignore_eos ? asked : std::min<size_t>(options.min_tokens, asked)) * per_token;
  }
  if (certain > held_.most_for_one()) {
    throw Refusal(
        {400,
         fmt::format("the request's decoded images, schemas and prompts would take about {}, past the "
                     "limit of {} for one request; send fewer, or ask for fewer choices",
                     sized(certain), sized(held_.most_for_one())),
         "request_too_large"});
  }
  if (certain + replies > held_.most_for_one()) {
    throw Refusal(
        {400,
         fmt::format("the reply would take about {}, past the limit of {} for one request; stream it, "
                     "or ask for fewer choices, tokens or logprobs",
                     sized(certain + replies), sized(held_.most_for_one())),
         "reply_too_large"});
  }
  add(certain, HeldBytes::large);
  add(sure_replies, spared_reply_bytes);
  reserved_bytes_ = sure_replies;
}

void CompletionMemory::keep(const Event& event, const ReplyWriter& writer) {
  if (event.kind == Event::Kind::prompt) return;  // It was counted at the door.
  size_t bytes = with_copies(event.text.size() + event.call.name.size() + event.call.arguments.size());
  for (const ScoredToken& scored : event.tokens) {
    bytes += token_bytes(writer.spelled_bytes(scored));
  }
  const size_t covered = std::min(bytes, reserved_bytes_);
  reserved_bytes_ -= covered;
  bytes -= covered;
  if (bytes == 0) return;
  if (bytes_ + bytes > held_.most_for_one()) {
    throw Refusal(
        {400,
         fmt::format("the reply passes the limit of {} for one request; stream it, or ask for fewer "
                     "choices, tokens or logprobs",
                     sized(held_.most_for_one())),
         "reply_too_large"});
  }
  add(bytes, spared_reply_bytes);
}

void CompletionMemory::add(size_t bytes, size_t spared_bytes) {
  held_.add(bytes);
  bytes_ += bytes;
  if (bytes_ >= spared_bytes && held_.is_too_much())
    throw Refusal({503, held_.excess(), HeldBytes::excess_code});
}

class CompletionTask : public HttpTask {
 public:
  CompletionTask(const Model& model, const CompletionRequest& request, const MakeWriter& make_writer,
                 Latencies& latencies, std::chrono::seconds max_lag)
      : latencies_(latencies),
        max_lag_(max_lag),
        samples_(request.samples),
        stream_(request.stream),
        cancel_(request.options.cancel),
        memory_(request) {
    const PreparedRequest prepared = model.prepare(request.prompts, samples_, request.options);
    writer_ = make_writer();
    writer_->begin(prepared);
    memory_.admit(request, prepared, model.context_tokens(), *writer_);
    generations_ = prepared.start();
    unfinished_ = generations_.size();
  }

  bool streams() const override { return stream_; }
  const char* stream_type() const { return writer_->stream_type(); }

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
    if (!error_) latencies_.completion.observe(elapsed_seconds());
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
      if (event.finish_reason == FinishReason::cancelled && !writer_->has_enough())
        throw Refusal(shutdown_error());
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
      if (!std::exchange(has_token_, true)) latencies_.first_token.observe(elapsed_seconds());
    }
    if (!stream_) memory_.keep(event, *writer_);
    writer_->take(choice, std::move(event), body);
    if (writer_->has_enough()) cancel_.cancel();
  }

  std::unique_ptr<ReplyWriter> writer_;
  Latencies& latencies_;
  std::chrono::seconds max_lag_;
  int samples_;
  bool stream_;
  CancelToken cancel_;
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
                              const MakeWriter& make_writer, Latencies& latencies,
                              std::chrono::seconds max_lag) {
  const auto task = std::make_shared<CompletionTask>(model, request, make_writer, latencies, max_lag);
  // The last header keeps nginx from holding events back.
  return {.headers = {{"Content-Type", task->stream_type()},
                      {"Cache-Control", "no-cache"},
                      {"X-Accel-Buffering", "no"}},
          .task = task};
}

}  // namespace ingot::server
