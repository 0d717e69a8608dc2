#include "text/tokenizer/text_tokenizer.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "text/stream_decoder.hpp"
#include "text/tokenizer/pipeline.hpp"
#include "text/utf8.hpp"

namespace ingot {
namespace {

using namespace tokenizing;

constexpr size_t max_text_bytes = size_t{1}
                                  << 28;  // Positions in a word are 32 bits, and normalizing expands.

void check_text(std::string_view text) {
  if (text.size() > max_text_bytes) {
    fail(ErrorCode::invalid_argument, "the text has {}, and the tokenizer takes at most {}",
         format_bytes(static_cast<int64_t>(text.size())), format_bytes(max_text_bytes));
  }
  if (const size_t offset = find_invalid_utf8(text); offset != std::string_view::npos) {
    fail(ErrorCode::invalid_argument, "the text is not UTF-8: byte 0x{:02X} at offset {} starts no character",
         static_cast<uint8_t>(text[offset]), offset);
  }
}

/// Takes one text down the pipeline.
class Encoder {
 public:
  Encoder(const Pipeline& pipeline, std::string_view text, std::vector<Token>& tokens,
          const ControlTokens* control = nullptr, std::span<const Span> trusted = {})
      : pipeline_(pipeline), text_(text), tokens_(tokens), control_(control), trusted_(trusted) {}

  void encode() {
    const auto counts = [&](Token token, Span span) { return !is_control(token) || covers(trusted_, span); };
    emit(pipeline_.raw_matcher.split(text_, counts), [&](Span raw) { encode_raw(raw); });
  }

 private:
  using Parts = std::vector<AddedTokenMatcher::Part>;

  bool is_control(Token token) const {
    return control_ != nullptr && std::binary_search(control_->ids.begin(), control_->ids.end(), token);
  }

  /// Emits the added tokens, and calls `encode_part(span)` for what lies between them.
  template <class EncodePart>
  void emit(const Parts& parts, EncodePart encode_part) {
    for (const auto& part : parts) {
      if (part.token == no_token) {
        encode_part(part.span);
      } else {
        tokens_.push_back(part.token);
      }
    }
  }

  void encode_raw(Span raw) {
    const std::string text = normalize(pipeline_.normalizers, raw.of(text_));
    const Parts parts = pipeline_.normalized_matcher.split(text);
    const auto found = count_control(parts);
    if (found == 0) return encode_normalized(text, parts, raw.begin == 0);

    // Normalizing moves bytes, so control tokens are checked against the text before it.
    bool forged = false;
    const Parts genuine = control_->normalized.split(raw.of(text_), [&](Token /*token*/, Span span) {
      const bool trusted = covers(trusted_, {raw.begin + span.begin, raw.begin + span.end});
      forged = forged || !trusted;
      return trusted;
    });
    if (!forged && found <= count_control(genuine)) return encode_normalized(text, parts, raw.begin == 0);
    const auto is_plain = [&](Token token, Span /*span*/) { return !is_control(token); };
    emit(genuine, [&](Span span) {
      const std::string plain = normalize(pipeline_.normalizers, span.of(raw.of(text_)));
      encode_normalized(plain, pipeline_.normalized_matcher.split(plain, is_plain),
                        raw.begin + span.begin == 0);
    });
  }

  ptrdiff_t count_control(const Parts& parts) const {
    return std::count_if(parts.begin(), parts.end(),
                         [&](const auto& part) { return is_control(part.token); });
  }

  void encode_normalized(std::string_view text, const Parts& parts, bool starts_input) {
    emit(parts, [&](Span span) { encode_words(span.of(text), starts_input && span.begin == 0); });
  }

  void encode_words(std::string_view text, bool starts_input) {
    Words words{.text = std::string(text), .spans = {{0, text.size()}}, .starts_input = starts_input};
    for (const PreTokenizer& step : pipeline_.pre_tokenizers) step(words);
    for (const Span& word : words.spans) {
      const size_t first = tokens_.size();
      pipeline_.bpe.encode(word.of(words.text), scratch_, tokens_);
      if (control_ != nullptr) undo_control_merges(first);
    }
  }

  /// A vocabulary may hold merges that lead to a control token. Its characters are then encoded one by one.
  void undo_control_merges(size_t first) {
    const auto is_forged = [&](Token token) { return is_control(token) && token != pipeline_.bpe.unknown(); };
    const auto forged = std::find_if(tokens_.begin() + first, tokens_.end(), is_forged);
    const std::vector<Token> rest(forged, tokens_.end());
    tokens_.erase(forged, tokens_.end());
    for (const Token token : rest) {
      const std::string_view spelling = is_forged(token) ? pipeline_.bpe.vocabulary().spelling(token) : "";
      if (spelling.empty()) tokens_.push_back(token);
      for (size_t begin = 0, end = 0; begin < spelling.size(); begin = end) {
        next_code_point(spelling, end);
        pipeline_.bpe.encode(Span{begin, end}.of(spelling), scratch_, tokens_);
      }
    }
  }

  const Pipeline& pipeline_;
  std::string_view text_;
  std::vector<Token>& tokens_;
  const ControlTokens* control_;
  std::span<const Span> trusted_;
  Bpe::Scratch scratch_;
};

}  // namespace

TextTokenizer::TextTokenizer(std::string_view json, std::string_view name, std::span<const AddedToken> more)
    : pipeline_(std::make_unique<const Pipeline>(read_pipeline(json, name, more))) {}
TextTokenizer::TextTokenizer(TextTokenizer&& other) noexcept = default;
TextTokenizer& TextTokenizer::operator=(TextTokenizer&& other) noexcept = default;
TextTokenizer::~TextTokenizer() = default;

std::vector<Token> TextTokenizer::encode(std::string_view text, bool add_special) const {
  check_text(text);
  std::vector<Token> tokens;
  if (add_special) tokens = pipeline_->prefix;
  Encoder(*pipeline_, text, tokens).encode();
  if (add_special) tokens.insert(tokens.end(), pipeline_->suffix.begin(), pipeline_->suffix.end());
  return tokens;
}

std::vector<Token> TextTokenizer::encode(std::string_view text, std::span<const Span> trusted,
                                         const ControlTokens& control) const {
  check_text(text);
  std::vector<Token> tokens;
  Encoder(*pipeline_, text, tokens, &control, trusted).encode();
  return tokens;
}

ControlTokens TextTokenizer::find_control_tokens(std::string_view markup) const {
  ControlTokens control;
  std::vector<AddedToken> normalized;
  for (const auto& [id, token] : pipeline_->added) {
    const bool bracketed = token.content.starts_with('<') || token.content.starts_with('[');
    if (!token.special && (!bracketed || markup.find(token.content) == std::string_view::npos)) continue;
    control.ids.push_back(id);
    if (token.normalized) normalized.emplace_back(token).spelling = token.content;
  }
  control.normalized = AddedTokenMatcher(std::move(normalized));
  return control;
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
