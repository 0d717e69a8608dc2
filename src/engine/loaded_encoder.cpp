#include "engine/loaded_encoder.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/encodings.hpp"
#include "base/fail.hpp"
#include "engine/checks.hpp"

namespace ingot {
namespace {

EncoderLayout with_model(EncoderLayout layout, const EncoderDefinition& definition) {
  layout.reads_first_row = definition.settings.pooling == Pooling::first;
  if (!definition.positions) return layout;
  layout.feature_width = definition.width;
  layout.features = EncoderInput::read_features(definition);
  return layout;
}

void scale_to_unit_length(std::vector<float>& vector) {
  constexpr double kLeastLength = 1e-12;  // as in PyTorch
  double squares = 0;
  for (const double value : vector) squares += value * value;
  const double length = std::max(std::sqrt(squares), kLeastLength);
  for (float& value : vector) value = static_cast<float>(value / length);
}

void check_finite(std::span<const float> values, size_t index) {
  if (std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return;
  fail(ErrorCode::device, "the model's result for text {} is not finite: its weights may be damaged",
       index + 1);
}

}  // namespace

LoadedEncoder::LoadedEncoder(const EncoderDefinition& definition, EncoderInput input, EncoderLayout layout,
                             const EncoderWorker::Compile& compile, const Monitor& monitor)
    : settings_(definition.settings),
      input_(std::move(input)),
      width_(definition.width),
      worker_(with_model(std::move(layout), definition), compile, monitor) {}

template <class Result, class Options, class Take>
std::future<Result> LoadedEncoder::start(Result result, std::vector<EncoderText> texts,
                                         const Options& options, Take take) {
  struct Pending {
    Result result;
    std::promise<Result> promise;
  };
  for (const EncoderText& text : texts) result.tokens += std::ssize(text.tokens);
  const auto pending = std::make_shared<Pending>(Pending{std::move(result)});
  std::future<Result> future = pending->promise.get_future();
  const auto take_text = [pending, take](size_t index, std::span<const float> values) {
    take(pending->result, index, values);
  };
  const auto end = [pending, on_ready = options.on_ready](const std::optional<Error>& error) {
    if (error) {
      pending->promise.set_exception(std::make_exception_ptr(*error));
    } else {
      pending->promise.set_value(std::move(pending->result));
    }
    if (on_ready) on_ready();
  };
  if (texts.empty()) {
    end(std::nullopt);
  } else {
    worker_.add({std::move(texts), options.cancel, take_text, end});
  }
  return future;
}

std::string_view LoadedEncoder::find_prompt(const std::optional<std::string>& name) const {
  const std::optional<std::string>& chosen = name ? name : settings_.default_prompt_name;
  if (!chosen) return {};
  std::string known;
  for (const auto& [other, prompt] : settings_.prompts) {
    if (other == *chosen) return prompt;
    known += fmt::format("{}'{}'", known.empty() ? "" : ", ", printable(other));
  }
  fail(ErrorCode::invalid_argument, "the model has no prompt named '{}'; it has {}", printable(*chosen),
       known.empty() ? "none" : known);
}

std::future<Embeddings> LoadedEncoder::embed(std::span<const std::string> texts,
                                             const EmbedOptions& options) {
  if (options.dimensions != 0) check_between("dimensions", options.dimensions, 1, width_);
  const auto take = [width = options.dimensions != 0 ? options.dimensions : width_,
                     normalizes = options.normalize.value_or(settings_.normalizes)](
                        Embeddings& result, size_t index, std::span<const float> values) {
    std::vector<float>& vector = result.vectors[index];
    vector.assign(values.begin(), values.begin() + width);
    check_finite(vector, index);
    if (normalizes) scale_to_unit_length(vector);
  };
  return start(Embeddings{std::vector<std::vector<float>>(texts.size())},
               input_.singles(find_prompt(options.prompt_name), texts, options.truncate, options.cancel),
               options, take);
}

std::future<Relevance> LoadedEncoder::rerank(std::string_view query, std::span<const std::string> documents,
                                             const RerankOptions& options) {
  const auto take = [sigmoid = settings_.sigmoid](Relevance& result, size_t index,
                                                  std::span<const float> values) {
    check_finite(values, index);
    const float logit = values[0];
    result.scores[index] = sigmoid ? 1 / (1 + std::exp(-logit)) : logit;
  };
  return start(Relevance{std::vector<float>(documents.size())},
               input_.pairs(find_prompt({}), query, documents, options), options, take);
}

}  // namespace ingot
