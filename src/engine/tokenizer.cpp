#include <algorithm>
#include <utility>

#include "checkpoint/checkpoint.hpp"
#include "engine/internals.hpp"
#include "engine/model_text.hpp"
#include "text/tokenizer/tekken.hpp"
#include "text/tokenizer/text_tokenizer.hpp"

namespace ingot {
namespace {

/// In the order of their ids.
std::vector<tokenizing::AddedToken> read_added_tokens(const std::optional<JsonField>& list) {
  if (!list) return {};
  std::vector<std::string> ids = list->keys();
  std::stable_sort(ids.begin(), ids.end(), [](const auto& a, const auto& b) { return a.size() < b.size(); });
  std::vector<tokenizing::AddedToken> tokens;
  for (const std::string& id : ids) {
    const JsonField entry = (*list)[id].object();
    const bool special = entry.flag("special").value_or(false);
    tokens.push_back({.content = entry["content"].string(),
                      .special = special,
                      .normalized = entry.flag("normalized").value_or(!special),
                      .single_word = entry.flag("single_word").value_or(false),
                      .lstrip = entry.flag("lstrip").value_or(false),
                      .rstrip = entry.flag("rstrip").value_or(false)});
  }
  return tokens;
}

}  // namespace

struct Tokenizer::Impl {
  TextTokenizer text;
};

Tokenizer load_tokenizer(const Checkpoint& checkpoint) {
  using Impl = Internals::Impl<Tokenizer>;
  TokenizerSource source = checkpoint.tokenizer();
  if (source.is_tekken) source.json = tokenizing::tekken_to_tokenizer_json(source.json, source.origin);
  TextTokenizer text(source.json, source.origin, read_added_tokens(source.added_tokens));
  return Internals::wrap<Tokenizer>(std::make_shared<const Impl>(Impl{std::move(text)}));
}

const TextTokenizer& text_tokenizer_of(const Tokenizer& tokenizer) {
  return Internals::of(tokenizer).text;
}

Tokenizer::Tokenizer(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

Tokenizer Tokenizer::load(const std::filesystem::path& folder) {
  return load_tokenizer(*open_checkpoint(folder));
}

std::vector<Token> Tokenizer::encode(std::string_view text, bool add_special) const {
  return impl_->text.encode(text, add_special);
}

std::string Tokenizer::decode(std::span<const Token> tokens, bool skip_special) const {
  return impl_->text.decode(tokens, skip_special);
}

std::string Tokenizer::token_bytes(Token token) const {
  return impl_->text.token_bytes(token);
}

int Tokenizer::size() const {
  return impl_->text.size();
}

}  // namespace ingot
