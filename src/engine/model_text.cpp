#include "engine/model_text.hpp"

#include <algorithm>

#include "base/context_overflow.hpp"
#include "base/fail.hpp"
#include "engine/chat.hpp"
#include "engine/reply_constraint.hpp"
#include "text/chat/template.hpp"
#include "text/tokenizer/text_tokenizer.hpp"

namespace ingot {
namespace {

/// Templates write fewer tokens than this to open a reply.
constexpr int kLongestOpening = 32;

/// Of a text of over a mebibyte, from samples that are spread over it.
size_t estimate_tokens(const TextTokenizer& tokenizer, std::string_view text) {
  constexpr size_t samples = 32;
  constexpr size_t sample_bytes = 2048;
  const auto character_start = [&](size_t at) {
    while ((text[at] & 0xC0) == 0x80) --at;
    return at;
  };
  size_t tokens = 0;
  for (size_t sample = 0; sample < samples; ++sample) {
    const size_t begin = character_start(text.size() / samples * sample);
    const size_t end = character_start(begin + sample_bytes);
    tokens += tokenizer.encode(text.substr(begin, end - begin), /*add_special=*/false).size();
  }
  return tokens * text.size() / (samples * sample_bytes);
}

/// Calls `encode(most_tokens)`. An error that gives a prompt's exact length tells a client how much to cut,
/// so counting gives way to an estimate only where a prompt is both large and far too long.
template <class Encode>
std::vector<Token> encode_within(const TextTokenizer& tokenizer, std::string_view text,
                                 std::optional<int> context_tokens, const Encode& encode) {
  constexpr size_t always_counted_bytes = size_t{1} << 20;
  if (!context_tokens || text.size() <= always_counted_bytes) return encode(SIZE_MAX);
  try {
    return encode(size_t{2} * *context_tokens);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::context_length_exceeded) throw;
    const size_t estimate = std::max(estimate_tokens(tokenizer, text), size_t{2} * *context_tokens);
    throw ContextOverflow(fmt::format("{}, but the context holds {}; it is estimated at {} tokens",
                                      error.what(), *context_tokens, estimate),
                          estimate, *context_tokens);
  }
}

}  // namespace

struct ModelText::Template {
  Template(const Checkpoint& checkpoint, const TextTokenizer& tokenizer)
      : renderer(checkpoint), control(tokenizer.find_control_tokens(renderer.markup())) {}

  ChatRenderer renderer;
  ControlTokens control;
};

ModelText::ModelText(std::vector<Token> end_tokens) : end_tokens_(std::move(end_tokens)) {
  std::sort(end_tokens_.begin(), end_tokens_.end());
}

ModelText::ModelText(const Checkpoint& checkpoint, std::vector<Token> end_tokens, int vocabulary_size)
    : ModelText(std::move(end_tokens)) {
  vocabulary_size_ = vocabulary_size;
  const TextTokenizer& text = text_tokenizer_of(tokenizer_.emplace(load_tokenizer(checkpoint)));
  const std::string spelling = checkpoint.special_tokens()["eos_token"];
  const Token end = spelling.empty() ? -1 : text.find(spelling);
  const auto place = std::lower_bound(end_tokens_.begin(), end_tokens_.end(), end);
  const bool is_new = place == end_tokens_.end() || *place != end;
  if (is_new && end >= 0 && end < vocabulary_size) end_tokens_.insert(place, end);
  constraints_ = std::make_shared<const ConstraintCompiler>(text, end_tokens_, vocabulary_size);
  try {
    template_ = std::make_shared<const Template>(checkpoint, text);
  } catch (const Error& error) {
    template_error_.emplace(ErrorCode::unsupported,
                            fmt::format("{}; the model can still continue raw text", error.what()));
  }
  message_end_ = find_message_end();
}

/// The first special token after the text in which two chats differ.
std::optional<Token> ModelText::find_message_end() const {
  try {
    const std::vector<Token> a = encode(Chat().add("user", "a")).tokens;
    const std::vector<Token> b = encode(Chat().add("user", "b")).tokens;
    const TextTokenizer& text = text_tokenizer_of(*tokenizer_);
    const auto end = std::find_if(std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first, a.end(),
                                  [&](Token token) { return text.is_special(token); });
    return end == a.end() ? std::nullopt : std::optional(*end);
  } catch (const Error&) {
    return std::nullopt;  // a chat that meets this error reports it
  }
}

bool ModelText::ends_message(Token token) const {
  return token == message_end_ || std::binary_search(end_tokens_.begin(), end_tokens_.end(), token);
}

std::vector<int> ModelText::boundaries(std::span<const Token> prompt) const {
  if (!has_tokenizer()) return {};
  const auto is_end = [&](Token token) { return ends_message(token); };
  const auto last = std::find_if(prompt.rbegin(), prompt.rend(), is_end);
  if (last == prompt.rend() || last - prompt.rbegin() > kLongestOpening) return {};
  // Some models start a text with the token that ends one.
  const auto first = std::find_if(prompt.begin() + 1, prompt.end(), is_end);
  if (first == prompt.end()) return {};
  return {static_cast<int>(first - prompt.begin()) + 1, static_cast<int>(prompt.rend() - last)};
}

std::vector<std::span<const Token>> ModelText::messages(std::span<const Token> prompt) const {
  if (boundaries(prompt).empty()) return {prompt};
  std::vector<std::span<const Token>> found;
  for (size_t begin = 0, end = 0; end < prompt.size(); ++end) {
    if (!ends_message(prompt[end])) continue;
    found.push_back(prompt.subspan(begin, end - begin));
    begin = end + 1;
  }
  return found;
}

const Tokenizer& ModelText::tokenizer() const {
  if (!tokenizer_)
    fail(ErrorCode::unsupported, "a model with random weights has no tokenizer: give it token ids");
  return *tokenizer_;
}

const ConstraintCompiler& ModelText::constraints() const {
  tokenizer();
  return *constraints_;
}

EncodedPrompt ModelText::encode(const Chat& chat, std::optional<int> context_tokens) const {
  const TextTokenizer& encoder = text_tokenizer_of(tokenizer());
  if (template_error_) throw Error(*template_error_);
  ChatPrompt rendered = template_->renderer.make_prompt(request_of(chat));
  // The template writes the start token itself, if the model has one.
  const auto encode_text = [&](size_t most_tokens) {
    return encoder.encode(rendered.rendering.text, rendered.rendering.trusted, template_->control,
                          most_tokens);
  };
  EncodedPrompt prompt{.tokens = encode_within(encoder, rendered.rendering.text, context_tokens, encode_text),
                       .tools = std::move(rendered.tools),
                       .syntax = std::move(rendered.syntax),
                       .continues_text = rendered.continues_message};
  for (const size_t index : rendered.images) prompt.images.push_back(request_of(chat).images[index]);
  return prompt;
}

std::vector<Token> ModelText::encode(std::string_view text, int context_tokens) const {
  const TextTokenizer& encoder = text_tokenizer_of(tokenizer());
  return encode_within(encoder, text, context_tokens, [&](size_t most_tokens) {
    return encoder.encode(text, /*add_special=*/true, most_tokens);
  });
}

bool ModelText::has_token(std::string_view spelling) const {
  const Token token = text_tokenizer_of(tokenizer()).find(spelling);
  return token >= 0 && token < vocabulary_size_;
}

bool ModelText::can_reason() const {
  return template_ && template_->renderer.can_reason();
}

}  // namespace ingot
