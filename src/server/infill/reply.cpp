#include "server/infill/reply.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/json.hpp"
#include "server/openai/reply.hpp"
#include "server/reply_times.hpp"

namespace ingot::server {
namespace {

void add_rates(Json& timings, const std::string& part, int tokens, std::chrono::nanoseconds time) {
  const double milliseconds = std::chrono::duration<double, std::milli>(time).count();
  timings[part + "_n"] = tokens;
  timings[part + "_ms"] = milliseconds;
  timings[part + "_per_token_ms"] = milliseconds / std::max(tokens, 1);
  timings[part + "_per_second"] = 1000 * tokens / milliseconds;
}

/// The values at these paths, each under its whole path. Those that lead nowhere are left out.
Json select_fields(const Json& response, const std::vector<std::string>& paths) {
  Json selected = Json::object();
  for (const std::string& path : paths) {
    const size_t slash = path.find('/');
    const Json* value = find_member(response, path.substr(0, slash));
    if (value != nullptr && slash != std::string::npos) value = find_member(*value, path.substr(slash + 1));
    if (value != nullptr && !selected.contains(path)) selected[path] = *value;
  }
  return selected;
}

class InfillWriter : public ReplyWriter {
 public:
  InfillWriter(const ServedModel& served, const InfillRequest& request)
      : model_(served.name),
        limits_(request.limits),
        stops_(request.completion.options.stop),
        fields_(request.fields),
        truncated_(request.truncated),
        stream_(request.completion.stream) {}

  void take(size_t /*choice*/, Event event, std::string& out) override {
    if (reached_limit_) return;
    times_.note(event);
    if (event.kind == Event::Kind::finish) finish_ = event;
    if (event.kind != Event::Kind::text) return;
    generated_ += static_cast<int>(event.tokens.size());
    const std::string text = event.text.substr(0, length_within_limits(event.text));
    if (!stream_) content_ += text;
    if (stream_ && !text.empty()) append_data(out, dump({{"content", text}, {"stop", false}}));
  }

  bool has_enough() const override { return reached_limit_; }
  void stream_end(const Usage& usage, std::string& out) override { append_data(out, dump(ending(usage))); }
  void stream_error(const ApiError& error, std::string& out) override {
    append_data(out, openai_error(error).body);
  }
  HttpResponse whole(const Usage& usage) override { return {.body = dump(ending(usage))}; }
  HttpResponse failure(const ApiError& error) override { return openai_error(error); }

 private:
  /// How much of the next piece of text belongs to the reply.
  size_t length_within_limits(std::string_view text) {
    const bool is_late = limits_.time.count() > 0 && times_.generation() > limits_.time;
    for (size_t at = 0; at < text.size(); ++at) {
      if (indent_ && (text[at] == ' ' || text[at] == '\t')) {
        ++*indent_;
        continue;
      }
      reached_limit_ = indent_ && *indent_ < limits_.indent;
      if (reached_limit_) return at;
      indent_ = text[at] == '\n' ? std::optional(0) : std::nullopt;
      reached_limit_ = indent_ && is_late;
      if (reached_limit_) return at + 1;
    }
    return text.size();
  }

  Json ending(const Usage& usage) const {
    const bool is_word = std::ranges::count(stops_, finish_.stop_text) > 0;
    const char* cause = is_word ? "word" : "eos";
    Json timings = {{"cache_n", usage.cached_tokens}};
    add_rates(timings, "prompt", usage.prompt_tokens - usage.cached_tokens, times_.prompt());
    add_rates(timings, "predicted", generated_, times_.generation());
    Json response = {
        {"content", content_},
        {"stop", true},
        {"model", model_},
        {"stop_type", reached_limit_ || finish_.finish_reason == FinishReason::length ? "limit" : cause},
        {"stopping_word", is_word ? finish_.stop_text : ""},
        {"truncated", truncated_},
        {"tokens_evaluated", usage.prompt_tokens},
        {"tokens_predicted", generated_},
        {"tokens_cached", usage.prompt_tokens + generated_},
        {"timings", timings}};
    if (finish_.looped) response["stop_cause"] = loop_stop_cause;
    return fields_.empty() ? response : select_fields(response, fields_);
  }

  std::string model_;
  LineLimits limits_;
  std::vector<std::string> stops_;
  std::vector<std::string> fields_;
  bool truncated_;
  bool stream_;
  ReplyTimes times_;
  std::string content_;        // Unless it is streamed.
  std::optional<int> indent_;  // Of a new line, until its text begins.
  int generated_ = 0;          // The model may have run on past a limit.
  bool reached_limit_ = false;
  Event finish_;
};

}  // namespace

std::unique_ptr<ReplyWriter> make_infill_writer(const ServedModel& served, const InfillRequest& request) {
  return std::make_unique<InfillWriter>(served, request);
}

}  // namespace ingot::server
