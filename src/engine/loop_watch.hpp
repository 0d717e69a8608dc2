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

/// The repetition that a request may be asking for. Such a request gives a number of times, shows the text
/// repeated, or quotes its words. In doubt, a reply is let run.
class AskedRepetition {
 public:
  /// `messages` are parts of `prompt`. `tokenizer` may be null, and must otherwise outlive this object.
  AskedRepetition(const TextTokenizer* tokenizer, std::vector<Token> prompt,
                  std::span<const std::span<const Token>> messages);

  /// For a schema that the reply is held to. Its counts of items and characters are asked for, and so is what
  /// it spells out, as in a `const`.
  void add_schema(std::string_view schema);
  /// For how many tokens `cycle` may go on.
  int64_t allowed_tokens(std::span<const Token> cycle) const;

 private:
  std::string text_of(std::span<const Token> tokens) const;

  const TextTokenizer* tokenizer_;
  std::vector<Token> prompt_;
  // These texts are in lower case.
  std::string messages_;      // of each long one, the end
  std::string last_message_;  // likewise
  std::string schemas_;
  int any_repeats_ = 0;     // the largest count that holds for any cycle
  int quoted_repeats_ = 0;  // and for one whose words are all in `messages_`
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
  // A run is judged once, when it has grown long.
  int64_t judged_start_ = -1;
  int64_t allowed_tokens_ = 0;
};

}  // namespace ingot
