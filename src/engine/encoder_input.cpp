#include "engine/encoder_input.hpp"

#include <algorithm>
#include <utility>

#include "base/context_overflow.hpp"
#include "base/fail.hpp"
#include "engine/model_text.hpp"
#include "text/tokenizer/text_tokenizer.hpp"

namespace ingot {
namespace {

/// A text is tokenized whole before it is cut, so this bounds the work that is thrown away.
constexpr size_t kMostEncoderTextBytes = size_t{1} << 20;

/// The lengths that two texts are cut to, as by `tokenizers`' "longest_first": the longer gives way until it
/// is no longer so, and it keeps any odd token.
std::pair<size_t, size_t> share_room(size_t first, size_t second, size_t room) {
  if (first + second <= room) return {first, second};
  const size_t shorter = std::min({first, second, room / 2});
  return first > second ? std::pair(room - shorter, shorter) : std::pair(shorter, room - shorter);
}

void check_room(size_t least_tokens, size_t context_tokens) {
  if (context_tokens >= least_tokens) return;
  fail(ErrorCode::invalid_argument, "a context of {} tokens is too short: this model needs at least {}",
       context_tokens, least_tokens);
}

void check_text_bytes(std::string_view text, std::string_view name) {
  if (text.size() <= kMostEncoderTextBytes) return;
  fail(ErrorCode::invalid_argument, "{} has {} bytes, but the limit is {}", name, text.size(),
       format_bytes(kMostEncoderTextBytes));
}

/// Puts `name` before any error of `work`.
template <class Work>
std::vector<Token> naming(std::string_view name, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", name, error.what());
  }
}

}  // namespace

EncoderInput::EncoderInput(const EncoderDefinition& definition, Tokenizer tokenizer, int vocabulary_size,
                           int context_tokens)
    : tokenizer_(std::move(tokenizer)),
      context_tokens_(context_tokens),
      vocabulary_size_(vocabulary_size),
      positions_(definition.positions ? definition.positions->rows() : 0),
      padding_token_(definition.padding_token),
      skipped_last_token_(definition.skipped_last_token),
      lowercases_(definition.settings.lowercases) {
  if (const std::optional<PairSource>& source = definition.settings.pair_source) {
    template_ = std::make_shared<const PairTemplate>(source->chat, source->special_tokens);
    frame_ = {tokenizing::first_text};
    frame_types_ = {0};
    check_room(encode(template_->render("", "a", "a")).size(), context_tokens_);
    return;
  }
  const bool is_pair = definition.settings.scores_pairs;
  const tokenizing::PostProcessor& frames = text_tokenizer_of(tokenizer_).frames();
  frame_ = (is_pair ? frames.pair : frames.single).tokens;
  frame_types_ = (is_pair ? frames.pair : frames.single).types;
  if (is_pair && (std::ranges::count(frame_, tokenizing::first_text) != 1 ||
                  std::ranges::count(frame_, tokenizing::second_text) != 1))
    fail(ErrorCode::bad_checkpoint, "the tokenizer's template for a pair must hold each text once");
  if (padding_token_) std::ranges::fill(frame_types_, 0);
  if (const int type = std::ranges::max(frame_types_); definition.types && type >= definition.types->rows()) {
    fail(ErrorCode::bad_checkpoint, "the tokenizer gives tokens of type {}, but type_vocab_size is {}", type,
         definition.types->rows());
  }
  added_tokens_ = frame_.size() - (is_pair ? 2 : 1);
  check_room(frame_.size(), context_tokens_);
}

std::vector<float> EncoderInput::read_features(const EncoderDefinition& definition) {
  const std::vector<float> positions = read_floats(*definition.positions);
  const std::vector<float> types = read_floats(*definition.types);
  const size_t width = definition.types->columns();
  std::vector<float> sums;
  sums.reserve(positions.size() * definition.types->rows());
  for (size_t type = 0; type < types.size(); type += width) {
    for (size_t at = 0; at < positions.size(); ++at) sums.push_back(positions[at] + types[type + at % width]);
  }
  return sums;
}

std::vector<EncoderText> EncoderInput::singles(std::string_view prompt, std::span<const std::string> texts,
                                               bool truncate, const CancelToken& cancel) const {
  std::vector<EncoderText> framed;
  for (const std::string& text : texts) {
    if (cancel.cancelled()) fail(ErrorCode::cancelled, "cancelled");
    const std::string name = fmt::format("text {} of {}", framed.size() + 1, texts.size());
    framed.push_back(frame(tokenize(prompt, text, name), {}, truncate, name));
  }
  return framed;
}

std::vector<EncoderText> EncoderInput::pairs(std::string_view prompt, std::string_view query,
                                             std::span<const std::string> documents,
                                             const RerankOptions& options) const {
  if (!options.instruction.value_or("").empty() && !(template_ && template_->shows_instruction()))
    fail(ErrorCode::invalid_argument, "this reranker takes no instruction");
  if (template_)
    return written_pairs(options.instruction ? *options.instruction : prompt, query, documents, options);
  const std::vector<Token> first = tokenize("", query, "the query");
  std::vector<EncoderText> framed;
  for (const std::string& document : documents) {
    if (options.cancel.cancelled()) fail(ErrorCode::cancelled, "cancelled");
    const std::string name = fmt::format("document {} of {}", framed.size() + 1, documents.size());
    framed.push_back(frame(first, tokenize("", document, name), options.truncate, "the query with " + name));
  }
  return framed;
}

/// As in sentence-transformers, a pair that is too long loses the tokens just before the template's ending.
std::vector<EncoderText> EncoderInput::written_pairs(std::string_view instruction, std::string_view query,
                                                     std::span<const std::string> documents,
                                                     const RerankOptions& options) const {
  check_text_bytes(instruction, "the instruction");
  const std::vector<Token> ending = find_ending(instruction);
  // The query is tokenized again with each document, so what could never be read goes first. The margin is
  // for the tokens that the cut changes.
  const size_t most_query_tokens = context_tokens_ + 64;
  std::string kept_query(query);
  if (const auto tokens = tokenize("", query, "the query");
      options.truncate && tokens.size() > most_query_tokens)
    kept_query = tokenizer_.decode(std::span(tokens).first(most_query_tokens));
  std::vector<EncoderText> framed;
  for (const std::string& document : documents) {
    if (options.cancel.cancelled()) fail(ErrorCode::cancelled, "cancelled");
    const std::string name = fmt::format("document {} of {}", framed.size() + 1, documents.size());
    check_text_bytes(document, name);
    std::vector<Token> tokens =
        naming(name, [&] { return encode(template_->render(instruction, kept_query, document)); });
    if (options.truncate && tokens.size() > context_tokens_) {
      tokens.resize(context_tokens_ - ending.size());
      tokens.insert(tokens.end(), ending.begin(), ending.end());
    }
    framed.push_back(frame(tokens, {}, options.truncate, "the query with " + name));
  }
  return framed;
}

std::vector<Token> EncoderInput::find_ending(std::string_view instruction) const {
  const auto tokens_with = [&](std::string_view text) {
    return naming("the instruction", [&] { return encode(template_->render(instruction, text, text)); });
  };
  const std::vector<Token> one = tokens_with("0");
  const std::vector<Token> other = tokens_with("1 2");
  if (one.size() > context_tokens_) {
    throw ContextOverflow(
        fmt::format("the instruction and the template have {} tokens, but the model reads at "
                    "most {}",
                    one.size(), context_tokens_),
        one.size(), context_tokens_);
  }
  return {std::mismatch(one.rbegin(), one.rend(), other.rbegin(), other.rend()).first.base(), one.end()};
}

std::vector<Token> EncoderInput::encode(std::string_view text) const {
  const TextTokenizer& tokenizer = text_tokenizer_of(tokenizer_);
  return lowercases_ ? tokenizer.encode_lower_case(text) : tokenizer.encode(text, /*add_special=*/false);
}

std::vector<Token> EncoderInput::tokenize(std::string_view prompt, std::string_view text,
                                          std::string_view name) const {
  check_text_bytes(text, name);
  return naming(name, [&] { return encode(std::string(prompt).append(text)); });
}

EncoderText EncoderInput::frame(std::span<const Token> first, std::span<const Token> second, bool truncate,
                                std::string_view name) const {
  const size_t length = first.size() + second.size() + added_tokens_;
  if (length == 0) fail(ErrorCode::invalid_argument, "{} has no tokens", name);
  if (length > context_tokens_ && !truncate) {
    throw ContextOverflow(fmt::format("{} has {} tokens, but the model reads at most {}; shorten it, or ask "
                                      "to truncate it with the option `truncate`, or --truncate",
                                      name, length, context_tokens_),
                          length, context_tokens_);
  }
  const auto [first_kept, second_kept] =
      share_room(first.size(), second.size(), context_tokens_ - added_tokens_);
  EncoderText text;
  int next_position = padding_token_.value_or(-1) + 1;
  for (size_t place = 0; place < frame_.size(); ++place) {
    std::span<const Token> part(&frame_[place], 1);
    if (frame_[place] == tokenizing::first_text) part = first.first(first_kept);
    if (frame_[place] == tokenizing::second_text) part = second.first(second_kept);
    for (const Token token : part) {
      if (token >= vocabulary_size_)
        fail(ErrorCode::invalid_argument, "{} has the token {}, which the model lacks", name, token);
      const int position = token == padding_token_ ? token : next_position++;
      text.tokens.push_back(token);
      if (positions_ > 0) text.feature_rows.push_back(frame_types_[place] * positions_ + position);
    }
  }
  while (text.tokens.size() > 1 && text.tokens.back() == skipped_last_token_) text.tokens.pop_back();
  return text;
}

}  // namespace ingot
