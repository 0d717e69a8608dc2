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

/// A language model scores a pair with its logit for one token, less that for another.
struct ScoreTokens {
  int yes = 0;
  std::optional<int> no;
};

/// A chat template that writes a query and a document as one text.
struct PairSource {
  ChatSource chat;
  SpecialTokens special_tokens;
};

struct SentenceSettings {
  bool scores_pairs = false;  // It is a cross-encoder, whose one result is that of the token that it pools.
  bool sigmoid = false;       // of that score
  Pooling pooling = Pooling::first;
  bool normalizes = false;
  bool lowercases = false;
  int most_tokens = 0;
  std::map<std::string, std::string> prompts;  // by name
  std::optional<std::string> default_prompt_name;
  std::optional<ScoreTokens> score_tokens;  // unless it has a classifier
  std::optional<PairSource> pair_source;    // unless the tokenizer joins a pair

  Task task() const { return scores_pairs ? Task::rerank : Task::embed; }
};

/// Whether it has a classifier, or modules that take a score from its logits.
bool is_cross_encoder(const Checkpoint& checkpoint);

/// `positions` is the most tokens that the weights allow. Refuses by name what it does not implement.
SentenceSettings read_sentence_settings(const Checkpoint& checkpoint, int positions, bool is_decoder);

}  // namespace ingot
