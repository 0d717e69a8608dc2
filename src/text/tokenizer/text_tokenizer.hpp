#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/token.hpp"
#include "text/tokenizer/added_tokens.hpp"
#include "text/tokenizer/post_processor.hpp"

namespace ingot {

namespace tokenizing {
struct Pipeline;
}

/// The added tokens that give a chat its structure, which no message may spell.
struct ControlTokens {
  std::vector<Token> ids;                    // Ascending.
  tokenizing::AddedTokenMatcher normalized;  // Those found after normalizing, by their spelling before it.
};

/// The pipeline that a `tokenizer.json` describes. It gives the ids that Hugging Face's `tokenizers` gives.
/// Any thread may call it.
class TextTokenizer {
 public:
  /// `json` is the file's contents, and `name` stands for it in errors. Those of `more` that the file lacks
  /// are added after its own.
  TextTokenizer(std::string_view json, std::string_view name,
                std::span<const tokenizing::AddedToken> more = {});
  TextTokenizer(TextTokenizer&& other) noexcept;
  TextTokenizer& operator=(TextTokenizer&& other) noexcept;
  ~TextTokenizer();

  /// Throws unless `text` is UTF-8. Stops with `ErrorCode::context_length_exceeded` as soon as it is certain
  /// that there are over `most_tokens`.
  std::vector<Token> encode(std::string_view text, bool add_special, size_t most_tokens = SIZE_MAX) const;
  /// Encodes a rendered chat. A control token's spelling is plain text unless all of it is `trusted`.
  std::vector<Token> encode(std::string_view text, std::span<const Span> trusted,
                            const ControlTokens& control, size_t most_tokens = SIZE_MAX) const;
  /// Without special tokens around it, and in lower case wherever it spells no added token.
  std::vector<Token> encode_lower_case(std::string_view text) const;
  /// How special tokens go around one text, or a pair.
  const tokenizing::PostProcessor& frames() const;
  /// The special tokens, and the added tokens in brackets that `markup` spells.
  ControlTokens find_control_tokens(std::string_view markup) const;
  std::string decode(std::span<const Token> tokens, bool skip_special) const;

  /// What a token stands for in the middle of a text. Empty for an id that the file does not have: models pad
  /// their vocabularies.
  std::string token_bytes(Token token) const;
  /// The id of an added token or a vocabulary entry, as the file spells it, or -1.
  Token find(std::string_view spelling) const;
  bool is_special(Token token) const;
  /// Whether `text` spells an added token, anywhere in it.
  bool has_added_token(std::string_view text) const;
  /// One more than the largest id.
  int size() const;

 private:
  friend class StreamDecoder;
  std::unique_ptr<const tokenizing::Pipeline> pipeline_;
};

}  // namespace ingot
