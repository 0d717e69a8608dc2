#pragma once

#include <future>

#include "engine/encoder_input.hpp"
#include "ingot/embedding.hpp"
#include "runtime/encoder/encoder_worker.hpp"

namespace ingot {

/// The part of a loaded model that embeds or reranks. Its functions are those of `Model`.
class LoadedEncoder {
 public:
  /// It fills in what `layout` says of the model.
  LoadedEncoder(const EncoderDefinition& definition, EncoderInput input, EncoderLayout layout,
                const EncoderWorker::Compile& compile, const Monitor& monitor);

  Task task() const { return settings_.task(); }
  ModelStats stats() const { return worker_.stats(); }
  std::future<Embeddings> embed(std::span<const std::string> texts, const EmbedOptions& options);
  std::future<Relevance> rerank(std::string_view query, std::span<const std::string> documents,
                                const RerankOptions& options);

 private:
  std::string_view find_prompt(const std::optional<std::string>& name) const;
  /// Runs `texts`, and calls `take(result, index, rows)` for each.
  template <class Result, class Options, class Take>
  std::future<Result> start(Result result, std::vector<EncoderText> texts, const Options& options, Take take);

  SentenceSettings settings_;
  EncoderInput input_;
  int width_;
  EncoderWorker worker_;
};

}  // namespace ingot
