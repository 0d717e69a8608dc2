#include <utility>

#include "base/files.hpp"
#include "engine/tokenizer_impl.hpp"

namespace ingot {

Tokenizer::Tokenizer(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

Tokenizer Tokenizer::load(const std::filesystem::path& folder) {
  const auto path = folder / "tokenizer.json";
  return Tokenizer(std::make_shared<const Impl>(Impl{TextTokenizer(read_text_file(path), path.string())}));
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
