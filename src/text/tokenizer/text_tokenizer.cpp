#include "text/tokenizer/text_tokenizer.hpp"

#include "base/fail.hpp"
#include "text/stream_decoder.hpp"
#include "text/tokenizer/pipeline.hpp"
#include "text/utf8.hpp"

namespace ingot {
namespace {

using namespace tokenizing;

constexpr size_t max_text_bytes = size_t{1}
                                  << 28;  // Positions in a word are 32 bits, and normalizing expands.

/// Takes one text down the pipeline.
class Encoder {
 public:
  Encoder(const Pipeline& pipeline, std::vector<Token>& tokens) : pipeline_(pipeline), tokens_(tokens) {}

  void encode(std::string_view text) {
    around_added(pipeline_.raw_matcher, text, [&](std::string_view raw, bool raw_is_first) {
      around_added(
          pipeline_.normalized_matcher, normalize(pipeline_.normalizers, raw),
          [&](std::string_view part, bool is_first) { encode_words(part, raw_is_first && is_first); });
    });
  }

 private:
  /// Emits the added tokens in `text`, and calls `encode_part(part, is_first)` for what lies between them.
  template <class EncodePart>
  void around_added(const AddedTokenMatcher& matcher, std::string_view text, EncodePart encode_part) {
    for (const auto& part : matcher.split(text)) {
      if (part.token == no_token) {
        encode_part(part.span.of(text), part.span.begin == 0);
      } else {
        tokens_.push_back(part.token);
      }
    }
  }

  void encode_words(std::string_view text, bool starts_input) {
    Words words{.text = std::string(text), .spans = {{0, text.size()}}, .starts_input = starts_input};
    for (const PreTokenizer& step : pipeline_.pre_tokenizers) step(words);
    for (const Span& word : words.spans) pipeline_.bpe.encode(word.of(words.text), scratch_, tokens_);
  }

  const Pipeline& pipeline_;
  std::vector<Token>& tokens_;
  Bpe::Scratch scratch_;
};

}  // namespace

TextTokenizer::TextTokenizer(std::string_view json, std::string_view name, std::span<const AddedToken> more)
    : pipeline_(std::make_unique<const Pipeline>(read_pipeline(json, name, more))) {}
TextTokenizer::TextTokenizer(TextTokenizer&& other) noexcept = default;
TextTokenizer& TextTokenizer::operator=(TextTokenizer&& other) noexcept = default;
TextTokenizer::~TextTokenizer() = default;

std::vector<Token> TextTokenizer::encode(std::string_view text, bool add_special) const {
  if (text.size() > max_text_bytes) {
    fail(ErrorCode::invalid_argument, "the text has {}, and the tokenizer takes at most {}",
         format_bytes(static_cast<int64_t>(text.size())), format_bytes(max_text_bytes));
  }
  if (const size_t offset = find_invalid_utf8(text); offset != std::string_view::npos) {
    fail(ErrorCode::invalid_argument, "the text is not UTF-8: byte 0x{:02X} at offset {} starts no character",
         static_cast<uint8_t>(text[offset]), offset);
  }
  std::vector<Token> tokens;
  if (add_special) tokens = pipeline_->prefix;
  Encoder(*pipeline_, tokens).encode(text);
  if (add_special) tokens.insert(tokens.end(), pipeline_->suffix.begin(), pipeline_->suffix.end());
  return tokens;
}

std::string TextTokenizer::decode(std::span<const Token> tokens, bool skip_special) const {
  StreamDecoder decoder(*this, skip_special);
  std::string text;
  for (const Token token : tokens) text += decoder.push(token);
  text += decoder.flush();
  return text;
}

std::string TextTokenizer::token_bytes(Token token) const {
  return pipeline_->decoder.to_bytes(pipeline_->spelling(token), false);
}

Token TextTokenizer::find(std::string_view spelling) const {
  for (const auto& [id, token] : pipeline_->added) {
    if (token.content == spelling) return id;
  }
  return pipeline_->bpe.vocabulary().find(spelling);
}

bool TextTokenizer::is_special(Token token) const {
  const auto found = pipeline_->added.find(token);
  return found != pipeline_->added.end() && found->second.special;
}

int TextTokenizer::size() const {
  return pipeline_->size();
}

}  // namespace ingot
