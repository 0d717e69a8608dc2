#include <algorithm>
#include <utility>

#include "base/files.hpp"
#include "checkpoint/json_object.hpp"
#include "engine/tokenizer_impl.hpp"
#include "text/tokenizer/limits.hpp"

namespace ingot {
namespace {

/// In the order of their ids. Some models list tokens here that their `tokenizer.json` lacks.
std::vector<tokenizing::AddedToken> read_configured_tokens(const std::filesystem::path& file) {
  std::error_code unreadable;
  if (!std::filesystem::exists(file, unreadable)) return {};
  const std::optional<JsonObject> list = JsonObject::read(file).object("added_tokens_decoder");
  if (!list) return {};
  std::vector<std::string> ids = list->keys();
  std::stable_sort(ids.begin(), ids.end(), [](const auto& a, const auto& b) { return a.size() < b.size(); });
  std::vector<tokenizing::AddedToken> tokens;
  for (const std::string& id : ids) {
    const JsonObject entry = list->require(id, list->object(id));
    const bool special = entry.flag("special").value_or(false);
    tokens.push_back({.content = entry.require("content", entry.text("content")),
                      .special = special,
                      .normalized = entry.flag("normalized").value_or(!special),
                      .single_word = entry.flag("single_word").value_or(false),
                      .lstrip = entry.flag("lstrip").value_or(false),
                      .rstrip = entry.flag("rstrip").value_or(false)});
  }
  return tokens;
}

}  // namespace

Tokenizer::Tokenizer(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

Tokenizer Tokenizer::load(const std::filesystem::path& folder) {
  const auto path = folder / "tokenizer.json";
  const auto configured = read_configured_tokens(folder / "tokenizer_config.json");
  return Tokenizer(std::make_shared<const Impl>(Impl{
      TextTokenizer(read_checkpoint_file(path, tokenizing::max_file_bytes), path.string(), configured)}));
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
