#include "engine/model_text.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "engine/chat.hpp"
#include "engine/internals.hpp"
#include "engine/tokenizer_impl.hpp"

namespace ingot {

ModelText::ModelText(std::vector<Token> end_tokens) : end_tokens_(std::move(end_tokens)) {
  std::sort(end_tokens_.begin(), end_tokens_.end());
}

ModelText::ModelText(const std::filesystem::path& folder, std::vector<Token> end_tokens, int vocabulary_size)
    : ModelText(std::move(end_tokens)) {
  const TextTokenizer& text = Internals::of(tokenizer_.emplace(Tokenizer::load(folder))).text;
  const std::string spelling = read_eos_token(folder);
  const Token end = spelling.empty() ? -1 : text.find(spelling);
  const auto place = std::lower_bound(end_tokens_.begin(), end_tokens_.end(), end);
  const bool is_new = place == end_tokens_.end() || *place != end;
  if (is_new && end >= 0 && end < vocabulary_size) end_tokens_.insert(place, end);
  try {
    template_ = ChatTemplate::load(folder);
  } catch (const Error& error) {
    template_error_.emplace(ErrorCode::unsupported,
                            fmt::format("{}; the model can still continue raw text", error.what()));
  }
}

const Tokenizer& ModelText::tokenizer() const {
  if (!tokenizer_)
    fail(ErrorCode::unsupported, "a model with random weights has no tokenizer: give it token ids");
  return *tokenizer_;
}

std::vector<Token> ModelText::encode(const Chat& chat) const {
  const Tokenizer& encoder = tokenizer();
  if (template_error_) throw Error(*template_error_);
  if (has_images(chat)) fail(ErrorCode::unsupported, "the chat has an image, but this model reads only text");
  // The template writes the start token itself, if the model has one.
  return encoder.encode(template_->render(chat), /*add_special=*/false);
}

}  // namespace ingot
