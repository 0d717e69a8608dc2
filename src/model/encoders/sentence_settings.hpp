// What sentence-transformers does around an encoder.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "checkpoint/checkpoint.hpp"
#include "ingot/embedding.hpp"

namespace ingot {

enum class Pooling : uint8_t { first, last, mean, max };

struct SentenceSettings {
  bool scores_pairs = false;  // It is a cross-encoder, whose one result is that of its first token.
  bool sigmoid = false;       // of that score
  Pooling pooling = Pooling::first;
  bool normalizes = false;
  bool lowercases = false;
  int most_tokens = 0;
  std::map<std::string, std::string> prompts;  // by name
  std::optional<std::string> default_prompt_name;

  Task task() const { return scores_pairs ? Task::rerank : Task::embed; }
  bool pools_all_tokens() const { return pooling == Pooling::mean || pooling == Pooling::max; }
};

/// `positions` is the most tokens that the weights allow. Refuses by name what it does not implement.
SentenceSettings read_sentence_settings(const Checkpoint& checkpoint, int positions);

}  // namespace ingot
