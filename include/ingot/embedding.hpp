#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ingot/progress.hpp"

namespace ingot {

/// What a model is for. Later releases may add tasks.
enum class Task { generate, embed, rerank };

struct EmbedOptions {
  /// One of the model's prompts, such as "query", to put before each text. If unset, its default, if any.
  std::optional<std::string> prompt_name;
  int dimensions = 0;             ///< Keep only the first so many, before any normalizing; 0 for all.
  std::optional<bool> normalize;  ///< To a length of 1. If unset, as the model says.
  bool truncate = false;          ///< Cut the end off a text that is too long, and do not refuse it.
  CancelToken cancel;
  /// Optional. Runs once the result is ready, on any thread. It must not wait, throw or free the model.
  std::function<void()> on_ready;
};

struct Embeddings {
  std::vector<std::vector<float>> vectors;  ///< One for each text, in order.
  int64_t tokens = 0;                       ///< That the model read.
};

struct RerankOptions {
  bool truncate = false;  ///< Cut the longer text of a pair that is too long, and do not refuse it.
  CancelToken cancel;
  std::function<void()> on_ready;  ///< As in `EmbedOptions`.
  /// What makes a document relevant, for a model whose template takes that. If unset, the model's own.
  std::optional<std::string> instruction;
};

struct Relevance {
  std::vector<float> scores;  ///< One for each document, in order. Higher is better.
  int64_t tokens = 0;         ///< That the model read.
};

}  // namespace ingot
