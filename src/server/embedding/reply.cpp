#include "server/embedding/reply.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <numeric>

#include "base/encodings.hpp"
#include "base/json_text.hpp"
#include "server/ready_signal.hpp"

namespace ingot::server {
namespace {

/// Waits for a result without holding a thread.
template <class Result>
class EncodingTask final : public HttpTask {
 public:
  using Write = std::function<std::string(const Result&)>;

  /// `start` takes the options, once they have been tied to this task.
  template <class Options, class Start>
  EncodingTask(Options options, const Start& start, Write write, SlowWork::Refuse refuse)
      : cancel_(options.cancel), write_(std::move(write)), refuse_(refuse) {
    options.on_ready = [signal = signal_] { signal->raise(); };
    future_ = start(options);
  }

  ~EncodingTask() override {
    if (!signal_->is_raised()) cancel_.cancel();
    signal_->listen(nullptr);
  }

  bool streams() const override { return false; }
  void on_ready(const std::function<void()>& wake) override { signal_->listen(wake); }
  bool advance(std::string& /*body*/) override { return is_interrupted_ || signal_->is_raised(); }
  void interrupt() override { is_interrupted_ = true; }

  HttpResponse result() override {
    try {
      if (!signal_->is_raised()) return refuse_(shutdown_error());
      return {.body = write_(future_.get())};
    } catch (const std::exception& exception) {
      return refuse_(cancel_.cancelled() ? shutdown_error() : describe(exception));
    }
  }

 private:
  std::shared_ptr<ReadySignal> signal_ = std::make_shared<ReadySignal>();
  CancelToken cancel_;
  Write write_;
  SlowWork::Refuse refuse_;
  std::future<Result> future_;
  bool is_interrupted_ = false;
};

/// A token and its place take 8 bytes. A text has at most two tokens a byte, and a few special ones.
size_t token_bytes_of(const ServedModel& served, const std::vector<std::string>& texts, size_t lead_bytes) {
  size_t bytes = 0;
  for (const std::string& text : texts)
    bytes +=
        text.size() + 8 * std::min<size_t>(2 * (lead_bytes + text.size()) + 4, served.model.context_tokens());
  return bytes;
}

/// Each float has the fewest digits that give it back.
std::string float_list(const std::vector<float>& vector) {
  return fmt::format("[{}]", fmt::join(vector, ","));
}

std::string openai_embeddings(const std::string& model, const Embeddings& result, bool is_base64) {
  std::string json = R"({"object":"list","data":[)";
  for (size_t index = 0; index < result.vectors.size(); ++index) {
    const std::vector<float>& vector = result.vectors[index];
    const std::string_view bytes(reinterpret_cast<const char*>(vector.data()), vector.size() * sizeof(float));
    json += fmt::format(R"({}{{"object":"embedding","index":{},"embedding":{}}})", index > 0 ? "," : "",
                        index, is_base64 ? '"' + encode_base64(bytes) + '"' : float_list(vector));
  }
  json += fmt::format(R"(],"model":{0},"usage":{{"prompt_tokens":{1},"total_tokens":{1}}}}})", quote(model),
                      result.tokens);
  return json;
}

std::string ollama_embeddings(const std::string& model, const Embeddings& result,
                              std::chrono::nanoseconds duration) {
  std::string json = fmt::format(R"({{"model":{},"embeddings":[)", quote(model));
  for (size_t index = 0; index < result.vectors.size(); ++index)
    json.append(index > 0 ? "," : "").append(float_list(result.vectors[index]));
  json += fmt::format(R"(],"total_duration":{},"load_duration":0,"prompt_eval_count":{}}})", duration.count(),
                      result.tokens);
  return json;
}

/// Cohere's shape, with the usage that Jina's and vLLM's clients read.
std::string ranking(const std::string& model, const RerankRequest& request, const Relevance& result) {
  std::vector<size_t> order(result.scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t index) { return result.scores[index]; });
  order.resize(std::min(order.size(), request.top));
  std::string json = fmt::format(R"({{"model":{},"results":[)", quote(model));
  for (const size_t index : order) {
    json += fmt::format(R"({}{{"index":{},"relevance_score":{})", index != order[0] ? "," : "", index,
                        result.scores[index]);
    if (request.returns_documents)
      json += fmt::format(R"(,"document":{{"text":{}}})", quote(request.documents[index]));
    json += '}';
  }
  json += fmt::format(R"(],"meta":{{"tokens":{{"input_tokens":{0}}}}},"usage":{{"total_tokens":{0}}}}})",
                      result.tokens);
  return json;
}

}  // namespace

size_t bytes_to_hold(const ServedModel& served, const EmbedRequest& request) {
  constexpr size_t value_bytes = sizeof(float) + 16;  // The float, and its digits.
  return token_bytes_of(served, request.texts, 0) + request.texts.size() * served.hidden_size * value_bytes;
}

size_t bytes_to_hold(const ServedModel& served, const RerankRequest& request) {
  constexpr size_t template_bytes = 64;  // They count for more tokens than Qwen3-Reranker's template has.
  const size_t instruction_bytes = request.options.instruction.value_or("").size();
  return token_bytes_of(served, request.documents, template_bytes + instruction_bytes + request.query.size());
}

HttpResponse start_encoding(const ServedModel& served, EmbedRequest request, SlowWork::Refuse refuse) {
  using Shape = EmbedRequest::Shape;
  using Clock = std::chrono::steady_clock;
  const auto write = [&served, shape = request.shape, began = Clock::now()](const Embeddings& result) {
    if (shape == Shape::ollama) return ollama_embeddings(served.name, result, Clock::now() - began);
    if (shape != Shape::ollama_single)
      return openai_embeddings(served.name, result, shape == Shape::openai_base64);
    return fmt::format(R"({{"embedding":{}}})",
                       result.vectors.empty() ? "[]" : float_list(result.vectors[0]));
  };
  const auto start = [&](const EmbedOptions& options) { return served.model.embed(request.texts, options); };
  return {.task =
              std::make_shared<EncodingTask<Embeddings>>(std::move(request.options), start, write, refuse)};
}

HttpResponse start_encoding(const ServedModel& served, RerankRequest request, SlowWork::Refuse refuse) {
  const auto kept = std::make_shared<const RerankRequest>(std::move(request));
  const auto write = [&served, kept](const Relevance& result) { return ranking(served.name, *kept, result); };
  const auto start = [&](const RerankOptions& options) {
    return served.model.rerank(kept->query, kept->documents, options);
  };
  return {.task = std::make_shared<EncodingTask<Relevance>>(kept->options, start, write, refuse)};
}

}  // namespace ingot::server
