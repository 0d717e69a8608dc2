#include "text/tokenizer/text_tokenizer.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "text/tokenizer/pipeline.hpp"
#include "text/tokenizer/stream_decoder.hpp"
#include "text/utf8.hpp"

namespace ingot {
namespace {

using namespace tokenizing;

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
  Encoder(const Pipeline& pipeline, std::string_view text, size_t most_tokens,
          const ControlTokens* control = nullptr, std::span<const Span> trusted = {})
      : pipeline_(pipeline),
        text_(text),
        most_tokens_(most_tokens),
        control_(control),
        trusted_(trusted),
        allowance_(text.size()) {}

  std::vector<Token> encode(bool add_special) {
    check_text(text_);
    const std::vector<Token>& frame = pipeline_.frames.single.tokens;
    const auto own_place = std::ranges::find(frame, first_text);
    if (add_special) add_all({frame.begin(), own_place});
    const auto counts = [&](Token token, Span span) { return !is_control(token) || covers(trusted_, span); };
    emit(pipeline_.raw_matcher, text_, counts, [&](Span raw) { encode_raw(raw); });
    if (add_special) add_all({own_place + 1, frame.end()});
    return std::move(tokens_);
  }

  std::vector<Token> encode_lower_case() {
    lowercase_ = bert_normalizer({.lowercases = true});
    return encode(/*add_special=*/false);
  }

 private:
  using Filter = AddedTokenMatcher::Filter;

  bool is_control(Token token) const {
    return control_ != nullptr && std::binary_search(control_->ids.begin(), control_->ids.end(), token);
  }

  [[noreturn]] void refuse_length() const {
    fail(ErrorCode::context_length_exceeded, "the prompt has over {} tokens", most_tokens_);
  }

  void add(Token token) {
    if (tokens_.size() >= most_tokens_) refuse_length();
    tokens_.push_back(token);
  }

  void add_all(std::span<const Token> tokens) {
    for (const Token token : tokens) add(token);
  }

  void add_merged(std::string_view word) {
    allowance_.check_size(merged_bytes_ += word.size());
    if (const auto* bpe = std::get_if<Bpe>(&pipeline_.model)) {
      if (!bpe->encode(word, scratch_, tokens_, most_tokens_)) refuse_length();
    } else if (const auto* pieces = std::get_if<WordPiece>(&pipeline_.model)) {
      pieces->encode(word, tokens_);
    } else {
      std::get<Unigram>(pipeline_.model).encode(word, tokens_);
    }
    if (tokens_.size() > most_tokens_) refuse_length();
  }

  /// Emits the added tokens, and calls `encode_part(span)` for what lies between them.
  template <class EncodePart>
  void emit(const AddedTokenMatcher& matcher, std::string_view text, const Filter& counts,
            EncodePart encode_part) {
    matcher.split(text, counts, [&](Token token, Span span) {
      if (token == no_token) return encode_part(span);
      add(token);
    });
  }

  size_t count_control(const AddedTokenMatcher& matcher, std::string_view text, const Filter& counts) const {
    size_t count = 0;
    matcher.split(text, counts, [&](Token token, Span /*span*/) { count += is_control(token) ? 1 : 0; });
    return count;
  }

  std::string normalized(std::string_view raw) {
    std::string text = lowercase_ ? normalize(pipeline_.normalizers, lowercase_(raw, allowance_), allowance_)
                                  : normalize(pipeline_.normalizers, raw, allowance_);
    allowance_.check_size(normalized_bytes_ += text.size());
    return text;
  }

  void encode_raw(Span raw) {
    const std::string text = normalized(raw.of(text_));
    const bool may_have_control = control_ != nullptr && !control_->normalized.empty();
    const size_t found = may_have_control ? count_control(pipeline_.normalized_matcher, text, {}) : 0;
    if (found == 0) return encode_normalized(text, {}, raw.begin == 0);

    // Normalizing moves bytes, so control tokens are checked against the text before it.
    bool forged = false;
    const Filter is_genuine = [&](Token /*token*/, Span span) {
      const bool trusted = covers(trusted_, {raw.begin + span.begin, raw.begin + span.end});
      forged = forged || !trusted;
      return trusted;
    };
    const size_t genuine = count_control(control_->normalized, raw.of(text_), is_genuine);
    if (!forged && found <= genuine) return encode_normalized(text, {}, raw.begin == 0);
    normalized_bytes_ -= text.size();
    const Filter is_plain = [&](Token token, Span /*span*/) { return !is_control(token); };
    emit(control_->normalized, raw.of(text_), is_genuine, [&](Span span) {
      encode_normalized(normalized(span.of(raw.of(text_))), is_plain, raw.begin + span.begin == 0);
    });
  }

  void encode_normalized(std::string_view text, const Filter& counts, bool starts_input) {
    emit(pipeline_.normalized_matcher, text, counts, [&](Span span) {
      encode_word({span.of(text), starts_input && span.begin == 0}, 0);
    });
  }

  /// Takes a word through the pre-tokenizers from `step` on, and then through the model.
  void encode_word(Word word, size_t step) {
    if (step < pipeline_.pre_tokenizers.size()) {
      allowance_.check_size(word.text.size());
      allowance_.spend(word.text.size());
      return pipeline_.pre_tokenizers[step](word, allowance_,
                                            [this, step](Word piece) { encode_word(piece, step + 1); });
    }
    const size_t first = tokens_.size();
    add_merged(word.text);
    if (control_ != nullptr) undo_control_merges(first);
  }

  /// A vocabulary may hold merges that lead to a control token. Its characters are then encoded one by one.
  void undo_control_merges(size_t first) {
    const auto is_forged = [&](Token token) { return is_control(token) && token != pipeline_.unknown(); };
    const auto forged = std::find_if(tokens_.begin() + first, tokens_.end(), is_forged);
    const std::vector<Token> rest(forged, tokens_.end());
    tokens_.erase(forged, tokens_.end());
    for (const Token token : rest) {
      const std::string_view spelling = is_forged(token) ? pipeline_.vocabulary().spelling(token) : "";
      if (spelling.empty()) add(token);
      for (size_t begin = 0, end = 0; begin < spelling.size(); begin = end) {
        next_code_point(spelling, end);
        add_merged(Span{begin, end}.of(spelling));
      }
    }
  }

  const Pipeline& pipeline_;
  std::string_view text_;
  size_t most_tokens_;
  const ControlTokens* control_;
  std::span<const Span> trusted_;
  Allowance allowance_;
  Normalizer lowercase_;         // If set, it runs before the pipeline's.
  size_t normalized_bytes_ = 0;  // What the text has grown to so far, after the normalizers,
  size_t merged_bytes_ = 0;      // and after the pre-tokenizers.
  Bpe::Scratch scratch_;
  std::vector<Token> tokens_;
};

/// The added tokens in brackets that `markup` spells, found in one pass over it.
std::set<Token> find_mentions(const Pipeline& pipeline, std::string_view markup) {
  std::vector<AddedToken> bracketed;
  for (const auto& [id, token] : pipeline.added) {
    if (!token.special && (token.content.starts_with('<') || token.content.starts_with('[')))
      bracketed.push_back({.id = id, .spelling = token.content});
  }
  std::set<Token> mentioned;
  const auto note = [&](Token token, Span /*span*/) {
    mentioned.insert(token);
    return false;  // so that those within it are seen too
  };
  AddedTokenMatcher(std::move(bracketed)).split(markup, note, [](Token, Span) {});
  return mentioned;
}

}  // namespace

TextTokenizer::TextTokenizer(std::string_view json, std::string_view name, std::span<const AddedToken> more)
    : pipeline_(std::make_unique<const Pipeline>(read_pipeline(json, name, more))) {}
TextTokenizer::TextTokenizer(TextTokenizer&& other) noexcept = default;
TextTokenizer& TextTokenizer::operator=(TextTokenizer&& other) noexcept = default;
TextTokenizer::~TextTokenizer() = default;

std::vector<Token> TextTokenizer::encode(std::string_view text, bool add_special, size_t most_tokens) const {
  return Encoder(*pipeline_, text, most_tokens).encode(add_special);
}

std::vector<Token> TextTokenizer::encode(std::string_view text, std::span<const Span> trusted,
                                         const ControlTokens& control, size_t most_tokens) const {
  return Encoder(*pipeline_, text, most_tokens, &control, trusted).encode(/*add_special=*/false);
}

std::vector<Token> TextTokenizer::encode_lower_case(std::string_view text) const {
  return Encoder(*pipeline_, text, SIZE_MAX).encode_lower_case();
}

const PostProcessor& TextTokenizer::frames() const {
  return pipeline_->frames;
}

ControlTokens TextTokenizer::find_control_tokens(std::string_view markup) const {
  ControlTokens control;
  std::vector<AddedToken> normalized;
  const std::set<Token> mentioned = find_mentions(*pipeline_, markup);
  for (const auto& [id, token] : pipeline_->added) {
    if (!token.special && !mentioned.contains(id)) continue;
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
  return pipeline_->vocabulary().find(spelling);
}

bool TextTokenizer::is_special(Token token) const {
  const auto found = pipeline_->added.find(token);
  return found != pipeline_->added.end() && found->second.special;
}

bool TextTokenizer::has_added_token(std::string_view text) const {
  return std::ranges::any_of(encode(text, /*add_special=*/false),
                             [&](Token token) { return pipeline_->added.contains(token); });
}

int TextTokenizer::size() const {
  return pipeline_->size();
}

}  // namespace ingot
