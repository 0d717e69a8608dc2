// Tells a reply that is caught in a loop from one that repeats itself because it was asked to.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/token.hpp"

namespace ingot {

class TextTokenizer;

/// The repetition that a request may be asking for. It is read without knowing any language: a request for
/// repetition shows the text or quotes its words, and most give a number.
class AskedRepetition {
 public:
  /// `message` is the part of `prompt` that holds the request. `tokenizer` may be null, and must otherwise
  /// outlive this object.
  AskedRepetition(const TextTokenizer* tokenizer, std::vector<Token> prompt, std::span<const Token> message);

  /// For a schema that the reply is held to. Its counts of items and characters are asked for.
  void add_schema(std::string_view schema);
  /// For how many tokens `cycle` may go on.
  int64_t allowed_tokens(std::span<const Token> cycle) const;

 private:
  std::string text_of(std::span<const Token> tokens) const;

  const TextTokenizer* tokenizer_;
  std::vector<Token> prompt_;
  std::string message_;    // in lower case; of a long one, the end
  int message_count_ = 0;  // the largest number near either end of the message
  int schema_count_ = 0;
};

/// Watches one reply for an exact cycle of tokens. Rows that differ in anything are no cycle.
class LoopWatch {
 public:
  /// A loop has at least so many tokens, and so many turns of its cycle.
  static constexpr int kLeastTokens = 1024;
  static constexpr int kLeastRepeats = 5;
  static constexpr int kLongestCycle = 2048;
  /// It looks once in so many tokens.
  static constexpr int kInterval = 64;

  /// The reply's first `spared_tokens` end no loop.
  LoopWatch(std::shared_ptr<const AskedRepetition> asked, int spared_tokens)
      : asked_(std::move(asked)), spared_tokens_(spared_tokens) {}

  /// Takes the reply's next token, and says whether the reply now ends in a loop.
  bool add(Token token);

 private:
  std::shared_ptr<const AskedRepetition> asked_;
  int spared_tokens_;
  std::vector<Token> reply_;
};

}  // namespace ingot
